"""The angle that `target_angle: auto` stands for."""

import functools
import math


@functools.cache
def reachable_angle(count: int, dim: int, antipodal: bool) -> float:
    """An estimate, in degrees and at most 90, of the adjacent angle of evenly spread points or lines.

    It is the radius of the cap that holds `dim` of them on average. That is exact on the circle, and
    becomes 90° just where they can all be orthogonal. For lines it is held below Welch's bound.
    """
    points = 2 * count if antipodal else count
    if points <= 2 * dim or dim < 2:
        return 90.0
    from scipy.special import betaincinv

    squared_cosine = float(betaincinv(0.5, (dim - 1) / 2, 1 - 2 * dim / points))
    if antipodal:
        squared_cosine = max(squared_cosine, welch_coherence(count, dim) ** 2)
    return math.degrees(math.acos(math.sqrt(squared_cosine)))


def welch_coherence(count: int, dim: int) -> float:
    """The least that the largest |cosine| among `count` lines in `dim` dimensions can be (Welch, 1974)."""
    return math.sqrt(max(count - dim, 0) / (dim * (count - 1)))
