"""Draws the speed-ups."""

from pathlib import Path

import matplotlib.pyplot as plt


def draw(speed_ups: dict[str, dict[str, float]], threads: int, path: Path) -> None:
    """Takes each task's speed-up by contender."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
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
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
