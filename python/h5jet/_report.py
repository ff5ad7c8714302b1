"""The report, as a dictionary that shows itself as a table."""

from typing import Any


class Report(dict[str, Any]):
    """The keys are those of the JSON report: `threads`, `peak_bytes`, `datasets`, `advice` and more."""

    __module__ = "h5jet"

    def __init__(self, figures: dict[str, Any], text: str, html: str) -> None:
        super().__init__(figures)
        self._text, self._html = text.rstrip("\n"), html

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html
