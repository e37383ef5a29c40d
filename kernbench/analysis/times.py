"""A group's epoch time, and its time relative to the baseline's."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any, Literal, TypedDict

from kernbench.analysis.comparability import Pairing, recipe_differences
from kernbench.analysis.groups import Group
from kernbench.analysis.statistics import deviation, mean
from kernbench.hardware.environment import hardware_of
from kernbench.regularizers.names import BASE
from kernbench.runs.record import Pace, Record

_QUIET, _LEAST = 1.15, 3  # a pair counts if it took at most so many times the quickest; and at least so many do


class Times(TypedDict):
    """`time_basis` is "steps" for steps timed in turn, and "epochs" for runs timed one after another."""

    epoch_seconds: float | None
    relative_time: float | None
    relative_time_std: float | None
    relative_time_on: float | None
    time_basis: Literal["steps", "epochs"] | None


def step_ratio(paces: Sequence[Pace]) -> float:
    """The median over the pairs that were taken while the machine was quietest."""
    ordered = sorted(paces, key=lambda pace: pace["plain_ms"] * pace["own_ms"])
    limit = _QUIET**2 * ordered[0]["plain_ms"] * ordered[0]["own_ms"]
    quiet = max(_LEAST, sum(pace["plain_ms"] * pace["own_ms"] <= limit for pace in ordered))
    return median(pace["own_ms"] / pace["plain_ms"] for pace in ordered[:quiet])


def times_of(found: Group, pairing: Pairing) -> Times:
    """From one kind of hardware: the one with most runs, among those that the baseline also ran on."""
    baseline = pairing.baseline
    ours, theirs = _by_hardware(found), _by_hardware(baseline) if baseline else {}
    times = Times(
        epoch_seconds=None, relative_time=None, relative_time_std=None, relative_time_on=None, time_basis=None
    )
    if not ours:
        return times
    hardware = max(ours, key=lambda kind: (kind in theirs, len(ours[kind])))
    runs, others = ours[hardware], theirs.get(hardware, [])
    on = [i for i, epoch in enumerate(runs[0].epochs) if epoch["coefficient"] > 0]
    times["epoch_seconds"] = fmean(_seconds(runs))
    alike = baseline is None or not recipe_differences(found, baseline)
    if baseline is found:
        times["relative_time"] = 1.0
    elif (alike or (on and not pairing.seeds)) and (paced := _paced(runs)) and (unit := _unit(baseline, others)):
        ratios = [fmean(run) / fmean(unit) for run in paced]
        times["relative_time"], times["relative_time_std"] = fmean(ratios), deviation(ratios) if on else None
        times["relative_time_on"] = mean(fmean(run[i] / unit[i] for i in on) for run in paced) if on else None
        times["time_basis"] = "steps"
    elif others and (alike or pairing.seeds):
        ratios = [seconds / fmean(_seconds(others)) for seconds in _seconds(runs)]
        times["relative_time"], times["relative_time_std"] = fmean(ratios), deviation(ratios)
        times["relative_time_on"] = fmean(_seconds(runs, on)) / fmean(_seconds(others, on)) if on else None
        times["time_basis"] = "epochs"
    return times


def _by_hardware(found: Group) -> dict[tuple[Any, ...], list[Record]]:
    """A run that moved between kinds of hardware is left out."""
    runs = defaultdict(list)
    for run in found.finished.values():
        kinds = set(map(hardware_of, run.environments))
        if len(kinds) == 1:
            runs[kinds.pop()].append(run)
    return runs


def _seconds(runs: Sequence[Record], epochs: Sequence[int] = ()) -> list[float]:
    """Each run's mean, over these epochs or else over all."""
    return [fmean(run.epochs[i]["seconds"] for i in epochs or range(len(run.epochs))) for run in runs]


def _paced(runs: Sequence[Record]) -> list[list[float]]:
    """For each run that was paced, each epoch's time in plain epochs. With its penalty off, a step is the plain one."""
    found = []
    for run in runs:
        on = [epoch["coefficient"] > 0 or run.settings.engine is None for epoch in run.epochs]
        never_on = run.settings.method == BASE or not any(on)
        if run.paces or (run.paces is not None and never_on):
            ratio = step_ratio(run.paces) if run.paces else 1.0
            found.append([ratio if penalised else 1.0 for penalised in on])
    return found


def _unit(baseline: Group | None, runs: Sequence[Record]) -> Sequence[float]:
    """Each of the baseline's epochs in plain epochs; empty if that is not known."""
    if baseline is None:
        return ()
    if baseline.settings.method == BASE:
        return [1.0] * baseline.settings.epochs
    return [fmean(epoch) for epoch in zip(*_paced(runs), strict=True)]
