"""The FZ filter's options."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Iterator, Mapping
from typing import Any


class FZ(Mapping[str, Any]):
    """Lossy compression of floats, in which no value is off by more than a bound.

    >>> file.create_dataset("temperature", data=values, **h5jet.FZ(abs=0.01, zstd=True))

    Give the bound as `abs`, or as `rel`: a share of the finite range of `data`. `zstd` adds a Zstandard stage, at level
    1 or the level given. `sentinel` is a value that must be kept exactly, as NaN, infinities and the fill value are.
    Raises `ValueError` for a value that is out of range.
    """

    __module__ = "h5jet"
    filter_id = 40123
    filter_name = "fz"

    def __init__(
        self,
        *,
        abs: float | None = None,
        rel: float | None = None,
        data: Any = None,
        zstd: bool | int = False,
        sentinel: float | None = None,
    ) -> None:
        self.sentinel = None if sentinel is None else float(sentinel)
        if abs is not None and rel is None:
            self.abs = _positive("abs", abs)
        elif rel is not None and abs is None and data is not None:
            self.abs = _share_of_range(_positive("rel", rel), data, self.sentinel)
        else:
            raise ValueError("give FZ either abs=BOUND, or rel=SHARE with data=ARRAY")
        self.zstd = int(zstd) if zstd in (False, True) else operator.index(zstd)
        if not 0 <= self.zstd <= 22:
            raise ValueError(f"zstd={zstd!r} is not valid; give True, False or a level from 1 to 22")

    @property
    def filter_options(self) -> tuple[int, ...]:
        """The parameters, as HDF5 and h5repack take them."""
        packed = struct.pack("<dI", self.abs, self.zstd)
        packed += b"" if self.sentinel is None else struct.pack("<d", self.sentinel)
        return struct.unpack(f"<{len(packed) // 4}I", packed)

    def _arguments(self) -> dict[str, Any]:
        return {"compression": self.filter_id, "compression_opts": self.filter_options}

    def __getitem__(self, key: str) -> Any:
        return self._arguments()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arguments())

    def __len__(self) -> int:
        return len(self._arguments())

    def __hash__(self) -> int:
        return hash(self.filter_options)

    def __repr__(self) -> str:
        return f"FZ(abs={self.abs!r}, zstd={self.zstd}, sentinel={self.sentinel!r})"


def _positive(name: str, number: float) -> float:
    if isinstance(number, bool) or not (math.isfinite(number) and number > 0):
        raise ValueError(f"{name}={number!r} is not valid; give a finite number above zero")
    return float(number)


def _share_of_range(share: float, data: Any, sentinel: float | None) -> float:
    """Masked values and the sentinel are no part of the range."""
    import numpy as np

    values = np.asanyarray(data if np.ma.isMaskedArray(data) or not hasattr(data, "shape") else data[...])
    if values.dtype.kind not in "fiu":
        raise ValueError(f"data must hold numbers, not {values.dtype}")
    plain = np.asarray(values, float if values.dtype.kind != "f" else None)
    counted = np.isfinite(plain) & ~np.ma.getmaskarray(values)
    if sentinel is not None:
        with np.errstate(over="ignore"):
            counted &= plain != plain.dtype.type(sentinel)
    low = float(plain.min(where=counted, initial=math.inf))
    high = float(plain.max(where=counted, initial=-math.inf))
    bound = share * (high - low) if math.isfinite(high - low) else share * high - share * low
    if not 0 < bound < math.inf:
        raise ValueError(f"rel={share!r} gives no bound, as data has no range of finite values; give abs instead")
    return bound
