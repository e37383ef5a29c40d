"""Seed-paired tests. They use scipy.special, which loads in a fraction of the time of scipy.stats."""

import math
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

LEVEL = 0.05


class Difference(NamedTuple):
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None


def mean(values: Iterable[float | None]) -> float | None:
    """Of the values that are there, if any is."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def deviation(values: Collection[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def paired(differences: Sequence[float]) -> Difference:
    """Student's t-test and 95% interval. One seed, or a few that happen to agree exactly, show no spread."""
    if not differences:
        return Difference()
    middle, freedom = fmean(differences), len(differences) - 1
    error = stdev(differences) / math.sqrt(len(differences)) if freedom else 0.0
    if error < 1e-9:
        return Difference(middle)
    from scipy.special import stdtr, stdtrit

    margin = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    return Difference(middle, middle - margin, middle + margin, 2 * float(stdtr(freedom, -abs(middle) / error)))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Corrected so that the chance of any false finding among them is at most the level."""
    ranked = sorted((p, i) for i, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, i) in enumerate(ranked):
        corrected[i] = floor = max(floor, min(1.0, (len(ranked) - rank) * p))
    return corrected
