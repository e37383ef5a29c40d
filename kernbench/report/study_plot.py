"""Accuracy against time, and learning curves (Figures 5.4 to 5.6 of the thesis)."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from kernbench.analysis.groups import Group
from kernbench.errors import InputError, printable
from kernbench.report.figure import figure, look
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


def plot_study(path: Path, groups: Sequence[Group], rows: Sequence[Row]) -> None:
    """A pair of panels for each dataset and model."""
    finished = [(found, row) for found, row in zip(groups, rows, strict=True) if row["runs"]]
    if not finished:
        raise InputError("--plot: no run has finished, so there is nothing to draw. Try again when one has.")
    blocks = [list(block) for _, block in itertools.groupby(finished, lambda pair: pair[0].block)]
    names = list(dict.fromkeys(_name(found) for found, _ in finished))
    with figure(path, 11, max(4, 0.25 * max(map(len, blocks)) + 1) * len(blocks)) as drawn:
        for block, (left, right) in zip(blocks, drawn.subplots(len(blocks), 2, squeeze=False), strict=True):
            _panels(left, right, block, names)


def _name(found: Group) -> str:
    return printable(found.name)


def _panels(left: Axes, right: Axes, block: list[tuple[Group, Row]], names: list[str]) -> None:
    handles = []
    for found, row in block:
        style = look(names.index(_name(found)))
        curves = np.array([[epoch["top1"] for epoch in run.epochs] for run in found.finished.values()])
        epochs = np.arange(1, curves.shape[1] + 1)
        handles += right.plot(epochs, curves.mean(0), markevery=max(1, len(epochs) // 10), ms=5, lw=1.2, **style)
        if row["relative_time"] is not None:
            errors: dict[str, Any] = {
                "xerr": row["relative_time_std"],
                "yerr": row["top1_std"],
                "elinewidth": 0.8,
                "capsize": 2,
            }
            errors["linestyle"] = "none"
            left.errorbar(row["relative_time"], row["top1"], ms=8, **style | errors)
    labels = [_name(found) for found, _ in block]
    if front := pareto_front([row for _, row in block]):
        points = [row["relative_time"] for row in front], [row["top1"] for row in front]
        handles += left.step(*points, where="post", color="0.75", lw=3, marker="o", ms=15, mfc="none", zorder=0)
        labels.append("Pareto front")
    if all(row["relative_time"] is None for _, row in block):
        left.text(0.5, 0.5, "no baseline on the same hardware", ha="center", transform=left.transAxes)
    first = block[0][1]
    unpaced = any(row["time_basis"] == "epochs" for _, row in block)
    left.set(
        xlabel="relative epoch time" + (", of runs timed one after another" if unpaced else ""),
        ylabel=f"{first['split']} top-1 (%), ± deviation over seeds",
    )
    left.set_title(printable(f"{first['dataset']}, {first['model']}"))
    right.set(xlabel="epoch", ylabel=f"{first['split']} top-1 (%), mean over seeds")
    left.xaxis.set_major_locator(MaxNLocator(5))
    right.xaxis.set_major_locator(MaxNLocator(integer=True))
    right.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), handlelength=3)
