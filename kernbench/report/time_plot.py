"""Accuracy against time (Figures 5.4 to 5.6 of the thesis)."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from kernbench.report.table import Row


def pareto_front(rows: Sequence[Row]) -> list[Row]:
    """The baseline, and each row that is surely both slower and more accurate than the one before it.

    Surely more accurate means called better, with an interval wholly above the other's. Of rows whose times
    are within each other's deviation, neither is surely the slower, so the more accurate stands for both.
    """
    front = [row for row in rows if row["baseline"] == _row_name(row) and row["relative_time"]]
    if len(front) != 1:
        return []
    better = [row for row in rows if row["verdict"] == "better" and row["relative_time"] is not None]
    for row in sorted(better, key=lambda row: row["relative_time"]):
        if row["delta_low"] > (front[-1]["delta_high"] or 0):
            front = [last for last in front if _time(last, 1) < _time(row, -1)] + [row]
    return front if len(front) > 1 else []


def _time(row: Row, deviations: int) -> float:
    return row["relative_time"] + deviations * (row["relative_time_std"] or 0)


def _row_name(row: Row) -> str:
    return f"{row['method']} {row['variant'] or ''}".strip()


def draw(axes: Axes, rows: Mapping[str, Row], styles: Mapping[str, dict[str, Any]]) -> None:
    """The lines that have a style. The block's others are grey dots, as the front is of them all."""
    timed = {line: row for line, row in rows.items() if row["relative_time"] is not None}
    bars: dict[str, Any] = {"linestyle": "none", "elinewidth": 0.8, "capsize": 2, "ms": 6}
    for line, row in timed.items():
        if line in styles:
            errors = row["top1_std"], row["relative_time_std"]
            axes.errorbar(row["relative_time"], row["top1"], *errors, **styles[line] | bars)
    axes.set_ylim(axes.get_ylim())  # or a method that collapsed would squeeze every panel
    others = [row for line, row in timed.items() if line not in styles]
    axes.plot([row["relative_time"] for row in others], [row["top1"] for row in others], ".", color="0.75", zorder=0)
    if front := pareto_front(list(rows.values())):
        points = [row["relative_time"] for row in front], [row["top1"] for row in front]
        axes.step(*points, where="post", color="0.8", lw=2.5, marker="o", ms=13, mfc="none", zorder=0)
        axes.set_title("grey line: Pareto front", fontsize=9, loc="right", color="0.4")
    if not timed:
        axes.text(0.5, 0.5, "no baseline on\nthe same hardware", ha="center", transform=axes.transAxes)
    unpaced = any(row["time_basis"] == "epochs" for row in timed.values())
    axes.set_xlabel("relative epoch time" + (",\nof runs timed one after another" if unpaced else ""))
    axes.set_ylabel(f"{next(iter(rows.values()))['split']} top-1 (%)")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
