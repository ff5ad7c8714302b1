"""Draws the charts."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from output import Figures, mean
from tasks import UNFILTERED

# By task and contender.
ByTask = dict[str, dict[str, Figures]]

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})


def save(figure: Figure, path: Path) -> None:
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def draw(speeds: ByTask, sizes: ByTask, threads: int, path: Path) -> None:
    """A write with no filters would dwarf the other bars, so it goes in the panel's title."""
    shown = {task: {name: each for name, each in speeds[task].items() if name != UNFILTERED} for task in speeds}
    heights = [len(bars) + 0.5 for bars in shown.values()]
    figure, panels = plt.subplots(len(heights), figsize=(8, 0.27 * sum(heights) + 2), height_ratios=heights)
    for panel, (task, bars) in zip(panels, shown.items(), strict=True):
        colours = ["#d9480f" if name == "h5jet" else "#ffa94d" if "h5jet" in name else "#adb5bd" for name in bars]
        means = [mean(each) for each in bars.values()]
        notes = [f", size {mean(sizes[task][name]):.2f}" if name in sizes[task] else "" for name in bars]
        labels = [f"{speed:.1f}×{note}" for speed, note in zip(means, notes, strict=True)]
        panel.bar_label(panel.barh(list(bars), means, color=colours), labels, padding=3)
        panel.plot([min(each.values()) for each in bars.values()], list(bars), "k|", markersize=9)
        panel.set_title(task, loc="left", fontsize=10, fontweight="bold")
        if UNFILTERED in speeds[task]:
            panel.set_title(f"with no filters: {mean(speeds[task][UNFILTERED]):.1f}×", loc="right", fontsize=10)
        panel.set(xticks=[], xlim=(0, 1.3 * max(means)))
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    key = "Bars are geometric means, and marks the worst array. Each task has its own scale."
    figure.suptitle(f"Speed-up over stock HDF5 on {threads} cores, and relative file size\n{key}", fontsize=10)
    save(figure, path)


def draw_distortion(curves: dict[str, dict[str, list[tuple[float, float, float]]]], path: Path) -> None:
    """Takes each array's points by codec: the ratio, the largest error and the PSNR."""
    figure, panels = plt.subplots(2, len(curves), figsize=(3.2 * len(curves), 5.5), sharex="col", squeeze=False)
    for (above, below), (name, codecs) in zip(panels.T, curves.items(), strict=True):
        for (codec, points), colour in zip(codecs.items(), ["#ffa94d", "#d9480f", "#868e96", "#1c7ed6"], strict=True):
            ratios, errors, psnrs = zip(*points, strict=True)
            above.loglog(ratios, errors, ".-", color=colour, label=codec)
            below.semilogx(ratios, psnrs, ".-", color=colour)
        above.set_title(name, fontsize=10, fontweight="bold")
        below.set_xlabel("Compression ratio")
    panels[0, 0].set_ylabel("Largest error, as a share of the range")
    panels[1, 0].set_ylabel("PSNR, dB")
    panels[0, 0].legend(fontsize=8)
    save(figure, path)
