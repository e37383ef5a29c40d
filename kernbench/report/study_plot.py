"""Accuracy against time, and learning curves (Figures 5.4 to 5.6 of the thesis)."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from kernbench.analysis.groups import Group
from kernbench.errors import InputError
from kernbench.report.figure import figure, look
from kernbench.report.table import Row, printable


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (time, accuracy) points that no other beats in both, by rising time."""
    front: list[tuple[float, float]] = []
    for time, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or accuracy > front[-1][1]:
            front.append((time, accuracy))
    return front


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
    return printable(f"{found.label} {found.variant}".strip())


def _panels(left: Axes, right: Axes, block: list[tuple[Group, Row]], names: list[str]) -> None:
    handles, placed = [], []
    for found, row in block:
        style = look(names.index(_name(found)))
        curves = np.array([[epoch["top1"] for epoch in run.epochs] for run in found.finished.values()])
        epochs = np.arange(1, curves.shape[1] + 1)
        handles += right.plot(epochs, curves.mean(0), markevery=max(1, len(epochs) // 10), ms=5, lw=1.2, **style)
        if row["relative_time"] is not None:
            placed.append((row["relative_time"], row["top1"]))
            errors: dict[str, Any] = {
                "xerr": row["relative_time_std"],
                "yerr": row["top1_std"],
                "elinewidth": 0.8,
                "capsize": 2,
            }
            errors["linestyle"] = "none"
            left.errorbar(row["relative_time"], row["top1"], ms=8, **style | errors)
    labels = [_name(found) for found, _ in block]
    if placed:
        front = zip(*pareto_front(placed), strict=True)
        handles += left.step(*front, where="post", color="0.75", lw=3, marker="o", ms=15, mfc="none", zorder=0)
        labels.append("Pareto front")
    else:
        left.text(0.5, 0.5, "no baseline on the same hardware", ha="center", transform=left.transAxes)
    first = block[0][1]
    left.set(xlabel="relative epoch time", ylabel=f"{first['split']} top-1 (%), ± deviation over seeds")
    left.set_title(printable(f"{first['dataset']}, {first['model']}"))
    right.set(xlabel="epoch", ylabel=f"{first['split']} top-1 (%), mean over seeds")
    right.xaxis.set_major_locator(MaxNLocator(integer=True))
    right.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), handlelength=3)
