"""Validation accuracy against each tuned setting."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from kernbench.errors import printable
from kernbench.launch.tuning.search import Trial
from kernbench.report.figure import COLOURS, figure

_NAMES = {"lr": "learning rate", "weight_decay": "weight decay", "coefficient": "coefficient"}


def plot_trials(path: Path, rows: Sequence[Trial]) -> None:
    """A panel for each search. Beside the coefficients runs the level of the plain recipe."""
    searches = defaultdict(list)
    for row in rows:
        searches[row["method"], row["setting"]].append(row)
    plain = [row["validation_top1"] for row in rows if row["best"] and row["setting"] != "coefficient"]
    across = min(4, len(searches))
    down = -(-len(searches) // across)
    with figure(path, max(3.2 * across, 5), 2.8 * down + 0.3) as drawn:
        panels = drawn.subplots(down, across, squeeze=False).ravel()
        for axes, ((method, setting), trials) in zip(panels, searches.items(), strict=False):
            _search(axes, trials)
            axes.set(xscale="log", xlabel=_NAMES[setting], title=printable(method))
            axes.xaxis.set_major_formatter("{x:g}")  # the default needs maths, which labels must not have
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.tick_params("x", labelsize=8)
            if plain and plain[-1] is not None and setting == "coefficient":
                axes.axhline(plain[-1], color="0.6", lw=1, zorder=0)
        for axes in panels[len(searches) :]:
            axes.set_axis_off()
        drawn.supylabel("validation top-1 (%)", fontsize=10)
        drawn.supxlabel("bars: deviation over seeds; ring: chosen; ×: diverged; grey line: no penalty", fontsize=9)


def _search(axes: Axes, trials: Sequence[Trial]) -> None:
    scored = [
        (t["value"], top1, t["validation_top1_std"] or 0) for t in trials if (top1 := t["validation_top1"]) is not None
    ]
    if scored:
        values, scores, deviations = zip(*scored, strict=True)
        axes.errorbar(values, scores, deviations, ms=4, lw=1.2, capsize=2, marker="o", color=COLOURS[4])
    for trial in trials:
        if trial["best"]:
            axes.plot(trial["value"], trial["validation_top1"] or 0, "o", ms=13, mfc="none", color="0.3")
        if trial["diverged"]:
            axes.plot(trial["value"], 0.04, "x", color="0.3", transform=axes.get_xaxis_transform())
