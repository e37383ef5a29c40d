"""Timing several functions against each other on a noisy machine."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from kernbench.errors import describe
from kernbench.hardware import memory
from kernbench.hardware.streams import seconds_a_call

LEAST_ROUNDS = 6  # with fewer, not even the whole range is a 95% interval for the median
_MOST_ROUNDS, _PRECISE_AFTER, _PRECISE = 1000, 20, 0.02
_SAMPLE_SECONDS = 0.005


class Estimate(NamedTuple):
    median: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass
class Case:
    """`set_up` returns the function to time, and is itself untimed."""

    set_up: Callable[[], Callable[[], object]]
    milliseconds: list[float] = field(default_factory=list)
    peak_mb: float | None = None
    failure: str | None = None


def estimate(samples: Sequence[float]) -> Estimate:
    """The median, and its 95% interval from order statistics, which assumes nothing of the noise's shape."""
    if not samples:
        return Estimate()
    ordered, count = sorted(samples), len(samples)
    rank, tail = 0, 1
    while 40 * tail <= 2**count:
        rank += 1
        tail += math.comb(count, rank)
    return Estimate(statistics.median(ordered), *((ordered[rank - 1], ordered[-rank]) if rank else ()))


def ratio(case: Case, other: Case) -> Estimate:
    """Taken round by round, so that a slow spell of the machine cancels."""
    return estimate([a / b for a, b in zip(case.milliseconds, other.milliseconds, strict=False)])


def interleave(cases: Sequence[Case], device: torch.device, budget: float) -> None:
    """Warm up, then time each case once a round, in shuffled order.

    After the least number of rounds, it stops when all medians are within 2% or `budget` seconds are spent.
    """
    ready: list[tuple[Case, Callable[[], object], int]] = []

    def warm_up(case: Case) -> None:
        functions = []
        case.peak_mb = memory.peak_megabytes(lambda: functions.append(case.set_up()), device)
        ready.append((case, functions[0], math.ceil(_SAMPLE_SECONDS / seconds_a_call(functions[0], 1, device))))

    def sample(case: Case, function: Callable[[], object], repeats: int) -> None:
        if repeats > 1:  # so short a call would mostly measure the cache that another case left
            function()
        case.milliseconds.append(1e3 * seconds_a_call(function, repeats, device))

    with memory.capped(device):
        for case in cases:
            _guarded(warm_up, case)
        start, shuffler = time.perf_counter(), random.Random(0)
        for rounds in range(1, _MOST_ROUNDS + 1):
            ready = [entry for entry in ready if not entry[0].failure]
            shuffler.shuffle(ready)
            for entry in ready:
                _guarded(sample, *entry)
            spent = (time.perf_counter() - start) * (rounds + 1) / rounds > budget
            if rounds >= LEAST_ROUNDS and (spent or (rounds % _PRECISE_AFTER == 0 and all(map(_precise, cases)))):
                break


def _precise(case: Case) -> bool:
    median, low, high = estimate(case.milliseconds)
    return median is None or (low is not None and high is not None and high - low <= 2 * _PRECISE * median)


def _guarded(action: Callable[..., None], case: Case, *arguments: Any) -> None:
    """A case that fails keeps its row, with the reason."""
    try:
        action(case, *arguments)
    except (RuntimeError, MemoryError) as error:
        case.failure = "out of memory" if memory.ran_out(error) else describe(error)
        case.milliseconds.clear()
