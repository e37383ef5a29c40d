"""The energy that the search descends, Σ max(0, cos − t)², over a list of the pairs that are near each other.

Points lie flat in one vector, `dim` numbers each. Unsigned indices spare numba a test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from kernbench.geometry.packing.vectors import compiled, copy

_REACH, _DRIFT = 1.4, 0.2  # of the target angle: points that drift less than this meet none that was out of reach


class Neighbours(NamedTuple):
    """The first `found[0]` of `pairs` had a cosine above `reach` when the points were at `anchor`."""

    dim: int
    antipodal: bool
    reach: float
    drift: float
    pairs: np.ndarray
    found: np.ndarray
    anchor: np.ndarray


@compiled
def neighbours_at(x: np.ndarray, dim: int, antipodal: bool, angle: float, room: np.ndarray) -> Neighbours:
    """For a target angle. `room` has a row for every pair, and one more."""
    reach, drift = np.cos(min(np.pi, _REACH * angle)), np.cos(_DRIFT * angle)
    near = Neighbours(dim, antipodal, reach, drift, room, np.zeros(1, np.int64), np.empty_like(x))
    _find(near, x)
    return near


@compiled
def _find(near: Neighbours, x: np.ndarray) -> None:
    dim, pairs, found = near.dim, near.pairs, 0
    for i in range(0, len(x), dim):
        for j in range(0, i, dim):
            c = 0.0
            for k in range(dim):
                c += x[np.uint64(i + k)] * x[np.uint64(j + k)]
            pairs[found, 0], pairs[found, 1] = i, j
            if (abs(c) if near.antipodal else c) > near.reach:
                found += 1
    near.found[0] = found
    copy(near.anchor, x)


@compiled
def move(near: Neighbours, x: np.ndarray, length: float, direction: np.ndarray, out: np.ndarray) -> None:
    """Step and return to the sphere. If any point has then drifted too far, find the neighbours anew."""
    dim, anchor, least = near.dim, near.anchor, 1.0
    for i in range(0, len(x), dim):
        square = along = 0.0
        for k in range(dim):
            a = np.uint64(i + k)
            out[a] = x[a] + length * direction[a]
            square += out[a] * out[a]
            along += out[a] * anchor[a]
        inverse = 1 / np.sqrt(square)
        for k in range(dim):
            out[np.uint64(i + k)] *= inverse
        least = min(least, along * inverse)
    if least < near.drift:
        _find(near, out)


@compiled
def overlap(near: Neighbours, x: np.ndarray, t: float, gradient: np.ndarray) -> tuple[float, float]:
    """The sums of the squared and of the plain overlaps. Fills in half the first's gradient along the sphere."""
    dim, antipodal, pairs = near.dim, near.antipodal, near.pairs
    squares = total = 0.0
    for k in range(len(gradient)):
        gradient[k] = 0.0
    for pair in range(near.found[0]):
        i, j = pairs[pair, 0], pairs[pair, 1]
        c = 0.0
        for k in range(dim):
            c += x[np.uint64(i + k)] * x[np.uint64(j + k)]
        over = (abs(c) if antipodal else c) - t
        if over > 0:
            squares += over * over
            total += over
            push = -over if antipodal and c < 0 else over
            for k in range(dim):
                a, b = np.uint64(i + k), np.uint64(j + k)
                gradient[a] += push * (x[b] - c * x[a])
                gradient[b] += push * (x[a] - c * x[b])
    return squares, total
