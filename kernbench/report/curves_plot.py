"""Accuracy, training loss and penalty by epoch: the mean over seeds, in a band of one deviation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from kernbench.analysis.groups import Group
from kernbench.report.figure import log_scale

_KEYS = {"accuracy": "top1", "loss": "loss", "penalty": "penalty"}


def curves(found: Group, panel: str) -> np.ndarray:
    """(seeds, epochs), with NaN where there is no value. Penalties have unlike scales, so each peaks at ±1."""
    runs = found.finished.values()
    values = np.array([[epoch.get(_KEYS[panel]) for epoch in run.epochs] for run in runs], dtype=float)
    if panel == "penalty":
        values /= np.nan_to_num(np.abs(values.mean(0))).max() or 1
    return values


def draw(axes: Axes, panel: str, groups: Mapping[str, Group], styles: Mapping[str, dict[str, Any]]) -> None:
    """The lines that have a style."""
    floors, ceilings = [], []
    for line, style in styles.items():
        values = curves(groups[line], panel) if groups[line].finished else np.empty(0)
        if not values.size or np.isnan(middle := values.mean(0)).all():
            continue
        epochs = np.arange(1, len(middle) + 1)
        spread = values.std(0, ddof=1) if len(values) > 1 else 0 * middle
        marked = list(np.flatnonzero(np.isfinite(middle))[:: max(1, len(epochs) // 6)])
        axes.plot(epochs, middle, markevery=marked, ms=4, lw=1.2, **style)
        axes.fill_between(epochs, middle - spread, middle + spread, color=style["color"], alpha=0.18, lw=0)
        start = len(epochs) // 10 if panel == "accuracy" else 0  # the first climb would dwarf the differences
        floors += list((middle if panel == "loss" else middle - spread)[start:])
        ceilings += list(middle + spread)
    low, high = np.nanmin(floors or [0]), np.nanmax(ceilings or [0])
    if panel == "loss" and low > 0:
        axes.set_ylim(low / 1.1, high * 1.1)
        log_scale(axes)
    elif high > low:
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    if not axes.lines:
        axes.text(0.5, 0.5, "none", ha="center", color="0.45", transform=axes.transAxes)
    settings = next(iter(groups.values())).settings
    names = {"loss": "training loss", "penalty": "penalty / its peak"}
    accuracy = f"{'validation' if settings.validation else 'test'} top-1 (%)"
    axes.set(xlabel="epoch", ylabel=names.get(panel, accuracy), xlim=(0, settings.epochs * 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
