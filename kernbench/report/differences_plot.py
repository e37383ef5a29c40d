"""The main figure of a study: each method's difference from the baseline, with its 95% interval."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from kernbench.analysis.crossing import Heading
from kernbench.errors import printable
from kernbench.report import fonts
from kernbench.report.columns import finding
from kernbench.report.figure import COLOURS, listed, wrapped
from kernbench.report.study import Study
from kernbench.report.table import Row, span
from kernbench.runs.measures import Measure

Blocks = Mapping[Heading, Mapping[str, Row]]  # and then by line
_COLOURS = {"better": COLOURS[4], "worse": COLOURS[5], "differs": COLOURS[0], None: "0.45"}
_MOST_ACROSS, _ROOM = 4, 28
_FAR = 4  # an interval that reaches so many times further than most may leave the panel


class Layout(NamedTuple):
    """`edges` are where each line begins, and the last one ends, in lines of text."""

    labels: dict[str, str]
    edges: np.ndarray
    across: int
    down: int
    size: tuple[float, float]


def layout(blocks: Blocks, lines: Sequence[str]) -> Layout:
    labels = {line: wrapped(line, _ROOM) for line in lines}
    edges = np.cumsum([0, *(label.count("\n") + 1.5 for label in labels.values())])
    down = -(-len(blocks) // _MOST_ACROSS)
    across = -(-len(blocks) // down)
    margin = 0.09 * min(_ROOM, max((fonts.width(printable(line)) for line in lines), default=0))
    width = margin + max(6.5, 3.2 * across)
    return Layout(labels, edges, across, down, (width, down * (0.17 * max(edges[-1], 4) + 1.1) + 0.6))


def draw(part: SubFigure, study: Study, blocks: Blocks, baselines: Blocks, plan: Layout) -> None:
    """A panel for each block. `baselines` has the rows that the others are compared with."""
    metric = study.metric
    grid = part.subplots(plan.down, plan.across, squeeze=False)
    middles = dict(zip(plan.labels, (plan.edges[1:] + plan.edges[:-1]) / 2, strict=True))
    for axes, (heading, rows) in zip(grid.flat, blocks.items(), strict=False):
        axes.set(ylim=(max(plan.edges[-1], 1), 0), yticks=[])
        for top, bottom in zip(plan.edges[::2], plan.edges[1::2], strict=False):
            axes.axhspan(top, bottom, color="0.955", lw=0, zorder=0)
        _panel(axes, {middles[line]: row for line, row in rows.items() if line in middles}, metric)
        levels = [
            f"{line}: {row[metric.name]:.{metric.digits}f}"
            for line, row in baselines[heading].items()
            if row[metric.name] is not None
        ]
        room = 60 if plan.across == 1 else 32
        axes.set_title("\n".join([listed(heading, room), *(wrapped(level, room) for level in levels)]), fontsize=10)
    for axes in grid.flat[len(blocks) :]:
        axes.set_axis_off()
    for axes in grid[:, 0]:
        for line, label in plan.labels.items():
            _beside(axes, label, middles[line], left=True)
    part.supxlabel(_caption(study, [row for rows in blocks.values() for row in rows.values()]), fontsize=9)


def _panel(axes: Axes, rows: Mapping[float, Row], metric: Measure) -> None:
    """`rows` are by height."""
    low, high = _limits([row for row in rows.values() if row["delta"] is not None])
    for height, row in rows.items():
        if row["delta"] is None:
            reason = "diverged" if row["diverged"] and not row["runs"] else "no Δ"
            _beside(axes, reason, height, colour=_COLOURS[None])
            continue
        colour, at = _COLOURS[finding(row)], min(max(row["delta"], low), high)
        if row["delta_low"] is not None:
            axes.plot([row["delta_low"], row["delta_high"]], [height, height], color=colour, lw=1.8)
        marker = "o" if at == row["delta"] else "<" if at == low else ">"
        axes.plot(at, height, marker, color=colour, mfc=colour if row["significant"] else "white", clip_on=False)
        lost = f" ({row['diverged']} diverged)" if row["diverged"] else ""
        _beside(axes, f"{row['delta']:+.{metric.digits}f}{lost}".replace("-", "−"), height, colour=colour)
    axes.axvline(0, color="0.2", lw=0.8, zorder=1)
    unit = {"": "", "%": " (points)"}.get(metric.unit, f" ({metric.unit})")
    axes.set(xlim=(low, high), xlabel=f"Δ {metric.heading}{unit}")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)


def _limits(rows: Sequence[Row]) -> tuple[float, float]:
    """Around 0 and the intervals. One method that collapsed must not squeeze the others into a line."""
    ends = [[row[key] for key in ("delta", "delta_low", "delta_high") if row[key] is not None] for row in rows]
    reaches = [max(map(abs, each)) for each in ends]
    usual = sorted(reaches)[math.ceil(0.75 * len(reaches)) - 1] if reaches else 0
    near = [
        end for each, reach in zip(ends, reaches, strict=True) if reach <= _FAR * usual or not usual for end in each
    ]
    low, high = min([0, *near]), max([0, *near])
    margin = 0.08 * (high - low) or 1
    return low - margin, high + margin


def _beside(axes: Axes, text: str, height: float, left: bool = False, colour: str = "black") -> None:
    axes.annotate(
        text,
        (0 if left else 1, height),
        (-6 if left else 6, 0),
        xycoords=axes.get_yaxis_transform(),
        textcoords="offset points",
        ha="right" if left else "left",
        va="center",
        color=colour,
        fontsize=10 if left else 9,
    )


def _caption(study: Study, rows: Sequence[Row]) -> str:
    better, pairs = study.metric.better, {row["pairs"] for row in rows} - {0}
    if not pairs:
        return wrapped(f"No run can be paired with a run of {study.against}.", 90)
    first = f"Difference from {study.against}" + (f"; {better} is better." if better else ".")
    if pairs == {1}:
        return wrapped(f"{first} One seed gives no interval.", 90)
    first = wrapped(f"{first} Bars: 95% intervals, over {span(pairs)} paired seeds.", 95)
    return f"{first}\nFilled: p < 0.05 after Holm's correction{' (blue better, orange worse)' if better else ''}."
