"""Draws the charts."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})


def save(figure: Figure, path: Path) -> None:
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def draw(speed_ups: dict[str, dict[str, float]], threads: int, path: Path) -> None:
    """Takes each task's speed-up by contender."""
    heights = [len(bars) + 0.5 for bars in speed_ups.values()]
    figure, panels = plt.subplots(len(heights), figsize=(7, 0.3 * sum(heights) + 1.5), height_ratios=heights)
    for panel, (task, bars) in zip(panels, speed_ups.items(), strict=True):
        colours = ["#d9480f" if name == "h5jet" else "#ffa94d" if "h5jet" in name else "#adb5bd" for name in bars]
        panel.bar_label(panel.barh(list(bars), list(bars.values()), color=colours), fmt="%.1f×", padding=3)
        panel.set_title(task, loc="left", fontsize=10, fontweight="bold")
        panel.set(xticks=[], xlim=(0, 1.12 * max(bars.values())))
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"Speed-up over stock HDF5 on {threads} cores; each task has its own scale", fontsize=11)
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
