"""every_codec.py ARRAYS.npz OUT.h5: writes each array with each of h5jet's codecs, and prints what reads back."""

import hashlib
import sys

import h5jet
import h5py
import hdf5plugin as plugin
import numpy as np

LOSSLESS = {
    **{f"deflate{level}": {"compression": level} for level in (1, 4, 6, 9)},
    **{f"shuffled{level}": {"compression": level, "shuffle": True, "fletcher32": True} for level in (1, 4, 6, 9)},
    **{f"bitshuffle-{name}": plugin.Bitshuffle(cname=name) for name in ("none", "lz4", "zstd")},
    **{f"blosc-{name}": plugin.Blosc(name) for name in ("blosclz", "lz4", "lz4hc", "zlib", "zstd")},
    "lzf": {"compression": "lzf"},
    "lz4": plugin.LZ4(),
    "zstd": plugin.Zstd(),
}
# The last three are named for the rules that the test sets.
FOR_FLOATS = {
    "fz": h5jet.FZ(abs=0.01),
    "fz-zstd": h5jet.FZ(abs=0.5, zstd=True, sentinel=-999),
    "zfp-rate": plugin.Zfp(rate=7),
    "zfp-reversible": plugin.Zfp(reversible=True),
    **{f"rule-{name}": {} for name in ("abs", "bits", "fz")},
}

with h5py.File(sys.argv[2], "w") as file:
    for name, values in np.load(sys.argv[1]).items():
        for codec, options in (LOSSLESS | (FOR_FLOATS if values.dtype.kind == "f" else {})).items():
            file.create_dataset(f"{codec}.{name}", data=values, chunks=(250, 600), **options)
        file.create_dataset(f"converted.{name}", values.shape, ">i2", chunks=(99, 99), compression=4)[...] = values
with h5py.File(sys.argv[2]) as file:
    for name, dataset in file.items():
        print(name, hashlib.sha256(dataset[...].tobytes()).hexdigest())
