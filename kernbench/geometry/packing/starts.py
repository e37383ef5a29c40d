"""Varied starting arrangements. Many records are symmetric, and random starts seldom reach those."""

import functools
import math

import numpy as np
from scipy.spatial.transform import Rotation

from kernbench.geometry.angles import closeness, unit


def symmetric_start(count: int, dim: int, antipodal: bool, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Whole orbits of a random finite group: `count` points or up to two more, for the caller to thin out.

    Descent keeps a symmetry, so the search then takes place among far fewer arrangements.
    """
    wanted = count + int(rng.choice(3, p=(0.7, 0.2, 0.1)))
    for _ in range(20):
        group, points = _group(dim, count, rng), np.empty((0, dim))
        special = rng.integers(4) if rng.random() < 0.9 else 12
        for attempt in range(wanted + 8):
            if wanted - len(points) >= len(group) and attempt >= special:
                seeds = unit(rng.normal(size=((wanted - len(points)) // len(group), dim)))
                points = np.concatenate([points, (seeds @ group.transpose(0, 2, 1)).reshape(-1, dim)])
            orbit = _special_orbit(group, antipodal, rng)
            clear = not len(points) or closeness(points @ orbit.T, antipodal).max(initial=-1) < math.cos(spacing / 8)
            if clear and len(points) + len(orbit) <= wanted and attempt != special + 6:
                points = np.concatenate([points, orbit])
            if len(points) == wanted or (attempt > special + 5 and len(points) >= count):
                return points
            if attempt > special + 5:
                break
    return unit(rng.normal(size=(count, dim)))


def _special_orbit(group: np.ndarray, antipodal: bool, rng: np.random.Generator) -> np.ndarray:
    """The orbit of a point that some element fixes, such as one on an axis. Empty if that element fixes none."""
    element = group[rng.integers(1, len(group))] * (rng.choice((1, -1)) if antipodal else 1)
    _, singular, axes = np.linalg.svd(element - np.eye(len(element)))
    fixed = axes[singular < 1e-9]
    if not len(fixed):
        return fixed
    images = group @ unit(rng.normal(size=len(fixed)) @ fixed)
    return images[(closeness(images @ images.T, antipodal) > 1 - 1e-12).argmax(1) == np.arange(len(images))]


def _group(dim: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Orthogonal matrices (order, dim, dim), the identity first."""
    if dim == 3 and rng.random() < 0.9:
        name = rng.choice(["C2", "C3", "C4", "C5", "C6", "D2", "D3", "D4", "D5", "D6", "T", "O", "I", "C2", "C3", "D3"])
        return _rotations(str(name))
    # A cyclic group: turns by multiples of one angle in each plane, and perhaps a reflection of the odd axis.
    order = int(rng.integers(2, 9 if dim == 3 or rng.random() < 0.7 else max(9, count + 2)))
    turns = rng.integers(order, size=dim // 2)
    turns[0] = 1
    generator = np.eye(dim)
    generator[-1, -1] = rng.choice((1, -1)) if order % 2 == 0 else 1
    for plane, angle in enumerate(2 * np.pi * turns / order):
        span = slice(2 * plane, 2 * plane + 2)
        generator[span, span] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return np.stack([np.linalg.matrix_power(generator, power) for power in range(order)])


@functools.cache
def _rotations(name: str) -> np.ndarray:
    matrices = Rotation.create_group(name).as_matrix()
    return matrices[np.argsort(-np.trace(matrices, axis1=1, axis2=2))]
