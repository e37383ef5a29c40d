"""A schedule maps a number of completed epochs to the value that holds from then on."""

Schedule = dict[int, float]


def value_at(schedule: Schedule, epoch: int) -> float:
    """The value during the epoch that follows `epoch` completed ones."""
    return schedule[max(start for start in schedule if start <= epoch)]


def rescaled(schedule: Schedule, old: int, new: int) -> Schedule:
    """For `new` epochs in place of `old`: each takes the value at the same share of the way through.

    Entries that change nothing are dropped, so that equal schedules are also written equally.
    """
    moved = {-(-start * new // old): value for start, value in sorted(schedule.items())}
    result: Schedule = {}
    for start, value in moved.items():
        if start < new and (not result or value != next(reversed(result.values()))):
            result[start] = value
    return result
