"""Compiled descent for the search: press unit vectors apart, and ease off until they just jam.

It minimises Σ max(0, cos − t)² over near pairs only. The search needs thousands of descents, too many to
take through a full Gram matrix.
"""

import numba
import numpy as np

compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_MEMORY = 6  # of L-BFGS
_TOLERANCE = 1e-4  # of the squared gradient, against the energy
_SETTLED = 2e-4  # of the angle: near enough to rank arrangements, and to hand over to the polish


@compiled
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@compiled
def _add(a: np.ndarray, factor: float, b: np.ndarray) -> None:
    for k in range(len(a)):
        a[k] += factor * b[k]


@compiled
def _near_pairs(x: np.ndarray, dim: int, cosine: float, antipodal: bool, pairs: np.ndarray) -> int:
    found = 0
    for i in range(0, len(x), dim):
        for j in range(0, i, dim):
            c = 0.0
            for k in range(dim):
                c += x[np.uint64(i + k)] * x[np.uint64(j + k)]
            pairs[found, 0], pairs[found, 1] = i, j
            found += (abs(c) if antipodal else c) > cosine
    return found


@compiled
def _overlap(
    x: np.ndarray, dim: int, t: float, antipodal: bool, pairs: np.ndarray, gradient: np.ndarray
) -> tuple[float, float]:
    """The sums of the squared and of the plain overlaps. Fills in half the first's gradient along the sphere."""
    squares = total = 0.0
    for k in range(len(gradient)):
        gradient[k] = 0.0
    for pair in range(len(pairs)):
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


@compiled
def _move(x: np.ndarray, dim: int, length: float, direction: np.ndarray, anchor: np.ndarray, out: np.ndarray) -> float:
    """Step and return to the sphere. Gives the least cosine of any point with where it was at `anchor`."""
    least = 1.0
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
    return least


@compiled
def jam(points: np.ndarray, angle: float, needed: float, antipodal: bool) -> tuple[float, int]:
    """Move `points` in place, starting from a target `angle` somewhat above where they can jam.

    At a minimum, the overlaps foretell the jamming cosine as t + Σo²/Σo, and err on the hopeful side. So the
    descent is given up once that falls short of the angle `needed`. Returns the angle, and the steps taken.
    """
    count, dim = points.shape
    x, size = points.reshape(-1), count * dim
    pairs = np.empty((count * (count - 1) // 2 + 1, 2), np.int64)
    work = np.zeros((2 * _MEMORY + 5, size))
    moves, changes = work[:_MEMORY], work[_MEMORY : 2 * _MEMORY]
    anchor, trial, gradient, next_gradient, direction = work[-1], work[-2], work[-3], work[-4], work[-5]
    inverses, alphas = np.zeros(_MEMORY), np.zeros(_MEMORY)
    t, foretold, steps = np.cos(angle), 1.0, 0
    for _ in range(40):
        angle = np.arccos(t)
        reach, drift = np.cos(min(np.pi, 1.4 * angle)), np.cos(0.2 * angle)
        found = _near_pairs(x, dim, reach, antipodal, pairs)
        for k in range(size):
            anchor[k] = x[k]
        energy, total = _overlap(x, dim, t, antipodal, pairs[:found], gradient)
        kept, scale = 0, 0.3 / max(1 - t * t, 1e-3)
        for _ in range(1500):
            slope = _dot(gradient, gradient)
            if slope <= _TOLERANCE * (1 - t * t) * energy or energy < 1e-26:
                break
            for k in range(size):
                direction[k] = -gradient[k]
            for back in range(min(kept, _MEMORY)):
                m = (kept - 1 - back) % _MEMORY
                alphas[m] = inverses[m] * _dot(moves[m], direction)
                _add(direction, -alphas[m], changes[m])
            for k in range(size):
                direction[k] *= scale
            for ahead in range(max(0, kept - _MEMORY), kept):
                m = ahead % _MEMORY
                _add(direction, alphas[m] - inverses[m] * _dot(changes[m], direction), moves[m])
            length, next_energy, next_total = 1.0, energy, total
            for _ in range(20):
                steps += 1
                if _move(x, dim, length, direction, anchor, trial) < drift:
                    found = _near_pairs(trial, dim, reach, antipodal, pairs)
                    for k in range(size):
                        anchor[k] = trial[k]
                next_energy, next_total = _overlap(trial, dim, t, antipodal, pairs[:found], next_gradient)
                if next_energy < energy:
                    break
                length *= 0.3
            if not next_energy < energy:
                break
            m = kept % _MEMORY
            for k in range(size):
                moves[m, k], changes[m, k] = trial[k] - x[k], next_gradient[k] - gradient[k]
                x[k], gradient[k] = trial[k], next_gradient[k]
            energy, total = next_energy, next_total
            curvature = _dot(moves[m], changes[m])
            kept = kept + 1 if curvature > 0 else 0
            if curvature > 0:
                inverses[m], scale = 1 / curvature, curvature / _dot(changes[m], changes[m])
        if energy < 1e-26:  # not jammed after all: ask for more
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
