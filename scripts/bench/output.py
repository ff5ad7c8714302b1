"""Prints results."""

from collections.abc import Callable
from statistics import geometric_mean

# A figure for each array, by its name.
Figures = dict[str, float]


def table(header: list[str], rows: list[list[str]]) -> None:
    print("\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), end="\n\n", flush=True)


def mean(figures: Figures) -> float:
    return geometric_mean(figures.values())


def mean_and_worst(figures: Figures, style: str, worst: Callable[..., str] = min) -> list[str]:
    name = worst(figures, key=figures.get)
    return [f"{mean(figures):{style}}", f"{figures[name]:{style}} {name}"]
