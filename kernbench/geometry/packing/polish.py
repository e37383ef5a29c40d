"""The last digits of a smallest angle, by a sequence of linear programs."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from kernbench.geometry.angles import adjacent_angles, unit


def polish(points: np.ndarray, antipodal: bool) -> np.ndarray:
    """Minimise the largest cosine, with the constraints linearised in a shrinking box. Never makes it worse."""
    angle = np.radians(adjacent_angles(points, antipodal).min())
    radius = 1e-2 * angle
    for _ in range(min(40, 2 + 40_000 // (points.size * points.shape[1]))):  # dense programs are slow
        if radius < 1e-9:
            break
        moved = unit(points + radius * _best_move(points, angle, radius, antipodal))
        gain = np.radians(adjacent_angles(moved, antipodal).min()) - angle
        if gain > 0:
            points, angle = moved, angle + gain
        if gain < 0.3 * radius**2 / angle or gain < 1e-4 * radius:
            radius /= 8
    return points


def _best_move(points: np.ndarray, angle: float, radius: float, antipodal: bool) -> np.ndarray:
    """The unknowns are each point's move along the sphere and the change of the largest cosine, over `radius`."""
    count, dim = points.shape
    cosines = np.stack([sign * points @ points.T for sign in ((1, -1) if antipodal else (1,))])
    near = np.triu(cosines >= np.cos(min(np.pi, angle + 2 * radius * dim**0.5)), 1)
    side, i, j = np.nonzero(near)

    def rows(owners: np.ndarray, vectors: np.ndarray) -> sparse.csr_array:
        columns = (owners[:, None] * dim + np.arange(dim)).ravel()
        starts = np.arange(len(owners) + 1) * dim
        return sparse.csr_array((vectors.ravel(), columns, starts), shape=(len(owners), count * dim))

    sign = (1 - 2 * side)[:, None]
    result = linprog(
        np.append(np.zeros(count * dim), 1),
        A_ub=sparse.hstack([rows(i, sign * points[j]) + rows(j, sign * points[i]), -np.ones((len(i), 1))]),
        b_ub=(np.cos(angle) - cosines[near]) / radius,
        A_eq=sparse.hstack([rows(np.arange(count), points), np.zeros((count, 1))]),
        b_eq=np.zeros(count),
        bounds=[(-1, 1)] * (count * dim) + [(None, None)],
    )
    return result.x[:-1].reshape(count, dim) if result.success else np.zeros_like(points)
