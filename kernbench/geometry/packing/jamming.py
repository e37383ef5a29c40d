"""Compiled descent for the search: press unit vectors apart, and ease off until they just jam.

The search needs thousands of descents, too many to take through a full Gram matrix or through SciPy.
"""

import numpy as np

from kernbench.geometry.packing import lbfgs
from kernbench.geometry.packing.overlap import Neighbours, move, neighbours_at, overlap
from kernbench.geometry.packing.vectors import compiled, copy, dot

_TOLERANCE = 1e-4  # of the squared gradient, against the energy
_SETTLED = 2e-4  # of the angle: near enough to rank arrangements, and to hand over to the polish
_LOOSE = 1e-26  # an energy at which nothing touches


@compiled
def jam(points: np.ndarray, angle: float, needed: float, antipodal: bool) -> tuple[float, int]:
    """Move `points` in place, starting from a target `angle` somewhat above where they can jam.

    At a minimum, the overlaps foretell the jamming cosine as t + Σo²/Σo, and err on the hopeful side. So the
    descent is given up once that falls short of the angle `needed`. Returns the angle, and the steps taken.
    """
    count, dim = points.shape
    x, room = points.reshape(-1), np.empty((count * (count - 1) // 2 + 1, 2), np.int64)
    t, foretold, steps = np.cos(angle), 1.0, 0
    for _ in range(40):
        angle = np.arccos(t)
        energy, total, taken = _minimise(neighbours_at(x, dim, antipodal, angle, room), x, t)
        steps += taken
        if energy < _LOOSE:  # not jammed after all: ask for more
            foretold = t
            t = np.cos(min(np.pi / 2 if antipodal else np.pi, angle * 1.002))
            if t >= foretold:
                break
            continue
        foretold = min(1.0, t + energy / total)
        if np.arccos(foretold) < needed or angle - np.arccos(foretold) < _SETTLED * angle:
            break
        t += 0.8 * (foretold - t)
    return np.arccos(foretold), steps


@compiled
def _minimise(near: Neighbours, x: np.ndarray, t: float) -> tuple[float, float, int]:
    """Descend in place at the target cosine `t`. Returns the two sums of `overlap`, and the steps taken."""
    here, there = np.empty((2, len(x))), np.empty((2, len(x)))  # each a point and its gradient
    direction, memory = np.empty(len(x)), lbfgs.new_memory(len(x))
    copy(here[0], x)
    energy, total = overlap(near, x, t, here[1])
    kept, scale, steps = 0, 0.3 / max(1 - t * t, 1e-3), 0
    for _ in range(1500):
        if dot(here[1], here[1]) <= _TOLERANCE * (1 - t * t) * energy or energy < _LOOSE:
            break
        lbfgs.downhill(memory, kept, scale, here[1], direction)
        lower, its_total, tries = _backtrack(near, here[0], t, energy, direction, there)
        steps += tries
        if not lower < energy:
            break
        kept, scale = lbfgs.remember(memory, kept, scale, here, there)
        here, there, energy, total = there, here, lower, its_total
    copy(x, here[0])
    return energy, total, steps


@compiled
def _backtrack(
    near: Neighbours, x: np.ndarray, t: float, energy: float, direction: np.ndarray, there: np.ndarray
) -> tuple[float, float, int]:
    """Shorten the step until it lowers the energy, or give up. Returns the sums at `there`, and the tries."""
    length, tries = 1.0, 0
    while True:
        move(near, x, length, direction, there[0])
        found, total = overlap(near, there[0], t, there[1])
        length, tries = 0.3 * length, tries + 1
        if found < energy or tries == 20:
            return found, total, tries
