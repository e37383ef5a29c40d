"""Angles among the rows of a matrix, in degrees. With `antipodal`, rows are lines through the origin."""

import numpy as np

_ROWS = 1024


def unit(points: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(points, axis=-1, keepdims=True)
    return points / np.where(norms > 0, norms, 1)


def closeness(cosines: np.ndarray, antipodal: bool) -> np.ndarray:
    """The cosines of the angles between points, or between the lines through them."""
    return np.abs(cosines) if antipodal else cosines


def adjacent_angles(points: np.ndarray, antipodal: bool) -> np.ndarray:
    """For each of two or more rows, the angle to the nearest other (Definition 3 of the thesis)."""
    rows = unit(points.astype(np.float64))
    angles = []
    for start in range(0, len(rows), _ROWS):
        part = rows[start : start + _ROWS]
        cosines = closeness(part @ rows.T, antipodal)
        np.fill_diagonal(cosines[:, start:], -2)
        other = rows[cosines.argmax(1)]
        apart, together = np.linalg.norm(part - other, axis=1), np.linalg.norm(part + other, axis=1)
        angle = 2 * np.arctan2(apart, together)  # exact near 0° and 180°, where arccos is not
        angles.append(np.minimum(angle, np.pi - angle) if antipodal else angle)
    return np.degrees(np.concatenate(angles))


def similarity_counts(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many pairs of rows have their |cos| in each bin."""
    rows, counts = unit(points), np.zeros(len(edges) - 1, int)
    for start in range(0, len(rows), _ROWS):
        cosines = np.abs(rows[start : start + _ROWS] @ rows[start:].T).clip(max=1)
        counts += np.histogram(cosines[np.triu(np.ones(cosines.shape, bool), 1)], edges)[0]
    return counts


def potential_energy(points: np.ndarray, antipodal: bool) -> float:
    """The sum of 1/angle, in radians, over unordered pairs (3.5)."""
    rows = unit(points.astype(np.float64))
    cosines = (rows @ rows.T)[np.triu_indices(len(rows), 1)].clip(-1, 1)
    with np.errstate(divide="ignore"):
        return float((1 / np.arccos(closeness(cosines, antipodal))).sum())
