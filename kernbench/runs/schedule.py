"""A schedule maps a number of completed epochs to the value that holds from then on."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import TypeVar

Schedule = dict[int, float]
Shares = dict[Fraction, float]  # the same, by shares of the run instead of epochs
Start = TypeVar("Start", int, Fraction)


def value_at(schedule: Schedule, epoch: int) -> float:
    """The value during the epoch that follows `epoch` completed ones."""
    return schedule[max(start for start in schedule if start <= epoch)]


def rate_share(taken: int, warmup: float, decay_until: int | None = None) -> float:
    """Of the peak rate, after so many steps: a line up through `warmup` steps, then half a cosine down to 0."""
    if taken < warmup:
        return min(1.0, (taken + 1) / warmup)
    if decay_until is None:
        return 1.0
    return (1 + math.cos(math.pi * (taken - warmup) / (decay_until - warmup))) / 2


def rescaled(schedule: Mapping[Start, float], old: int, new: int) -> Schedule:
    """For `new` epochs in place of `old`: each takes the value at the same share of the way through.

    Entries that change nothing are dropped, so that equal schedules are also written equally.
    """
    moved = {math.ceil(Fraction(start) * new / old): schedule[start] for start in sorted(schedule)}
    result: Schedule = {}
    for start, value in moved.items():
        if start < new and (not result or value != next(reversed(result.values()))):
            result[start] = value
    return result
