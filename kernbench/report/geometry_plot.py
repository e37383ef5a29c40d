"""Points on the sphere, the angle update, and a checkpoint's angles and spectra."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import SubFigure

from kernbench.errors import printable
from kernbench.geometry.angles import adjacent_angles, unit
from kernbench.geometry.dispersal import angle_update
from kernbench.geometry.experiment import Arrangement
from kernbench.geometry.space import Space
from kernbench.report.figure import COLOURS, figure, look


def plot_points(path: Path, arrangements: Sequence[Arrangement], space: Space, updates: bool) -> None:
    """Figures 5.1 to 5.3 of the thesis, and under them, with `updates`, Figures 4.2 and 4.4."""
    of_each_size = len(arrangements) // len(space.counts)
    across = min(len(arrangements), 4) if of_each_size == 1 else min(of_each_size, 6)
    down = -(-len(arrangements) // across)
    heights = [3.0 * down, 3.0] if updates else [3.0 * down]
    with figure(path, max(3 * across, 8 if updates else 4), sum(heights)) as drawn:
        parts = drawn.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
        for place, (name, points, row) in enumerate(arrangements, 1):
            title = f"{len(points)} {'lines' if space.antipodal else 'points'}, {name}: {row['min_angle']:.2f}°"
            _sphere(parts[0].add_subplot(down, across, place), title, points, space.antipodal)
        if updates:
            _updates(parts[1])


def _sphere(axes: Any, title: str, points: np.ndarray, antipodal: bool) -> None:
    """Seen from afar, with the far side faint. An edge joins a point to its nearest neighbours, within 2%."""
    dim = points.shape[1]
    axes.set_title(printable(title) + ("\nfirst three axes" if dim > 3 else ""), fontsize=10)
    points = unit(np.concatenate([points, -points]) if antipodal else points)
    reach = np.cos(np.radians(np.minimum(1.02 * adjacent_angles(points, False), 180)))
    near = points @ points.T >= reach[:, None] - 1e-12
    first, second = np.nonzero(np.triu(near | near.T, 1))
    shares = np.linspace(0, 1, 12)[:, None, None]
    arcs = unit((1 - shares) * points[first] + shares * points[second])
    points, arcs = (np.concatenate([x, 0 * x], -1)[..., :3] for x in (points, arcs))
    circle = np.linspace(0, 2 * np.pi, 200)
    axes.fill(np.cos(circle), np.sin(circle), facecolor="0.96", edgecolor="0.6", lw=0.8)
    for behind, alpha in ((True, 0.25), (False, 1.0)):
        side = np.where(((arcs[..., 2:] < 0) == behind), arcs, np.nan)
        axes.plot(side[..., 0], side[..., 1], color=COLOURS[4], alpha=alpha, lw=1.2)
        axes.plot(*points[(points[:, 2] < 0) == behind, :2].T, "o", color=COLOURS[5], alpha=alpha, ms=5)
    axes.set(aspect="equal", xlim=(-1.08, 1.08), ylim=(-1.08, 1.08))
    axes.set_axis_off()


def _updates(part: SubFigure) -> None:
    angles = np.radians(np.arange(1, 180))
    for axes, name in zip(part.subplots(1, 2, sharey=True), ("so", "eadk"), strict=True):
        for index, strength in enumerate((0.05, 0.1, 0.2, 0.3, 0.4)):
            turns = np.degrees(angle_update(name, angles, strength))
            axes.plot(np.degrees(angles), turns, label=f"λ = {strength}", markevery=20, ms=4, lw=1.2, **look(index))
        axes.set(title=f"one step of {name}", xlabel="angle between two filters (°)", xticks=range(0, 181, 30))
        axes.set_ylabel("change of angle (°)")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def plot_layers(path: Path, layers: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """For each layer, a histogram of adjacent angles beside the singular values over the largest."""
    across = min(3, len(layers))
    down = -(-len(layers) // across)
    with figure(path, 4.6 * across, 1.7 * down + 0.4) as drawn:
        grid = drawn.subplots(down, 2 * across, squeeze=False).reshape(-1, 2)
        for (left, right), (name, (angles, spectrum)) in zip(grid, layers.items(), strict=False):
            left.hist(angles, bins=np.linspace(0, 90, 46), color=COLOURS[4])
            left.set_title(printable(name), loc="left", fontsize=9)
            left.set(xticks=(0, 30, 60, 90), ylabel="filters")
            right.plot(np.arange(1, len(spectrum) + 1), spectrum / spectrum.max(initial=1e-300), color=COLOURS[5])
            right.set(ylim=(0, 1.05), ylabel="σ / largest σ")
        for left, right in grid[len(layers) - across : len(layers)]:
            left.set_xlabel("adjacent angle (°)")
            right.set_xlabel("singular value's rank")
        for axes in grid[len(layers) :].flat:
            axes.set_axis_off()
