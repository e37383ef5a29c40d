"""How long a study will take, from a few steps of each kind of run in it."""

import functools
import itertools
import json
from collections.abc import Callable, Sequence

import torch

from kernbench.data.augment import batch_sizes
from kernbench.runs import store
from kernbench.runs.settings import Job
from kernbench.timing.timer import Case, estimate, interleave
from kernbench.training import run
from kernbench.training.step import Rates

_SHAPING = ("data", "model", "batch_size", "augment", "precision", "validation")
_PENALTY = ("method", "options", "engine", "layers")


def hours(jobs: Sequence[Job], device: torch.device) -> list[float | None]:
    """What is left of each job, with evaluation. None where its step fails."""
    timed: dict[str, float | None] = {}

    def epoch_seconds(job: Job, penalised: bool) -> float | None:
        key = json.dumps([getattr(job.settings, name) for name in _SHAPING + _PENALTY * penalised])
        if key not in timed:
            timed[key] = _epoch_seconds(job, penalised, device)
        return timed[key]

    totals: list[float | None] = []
    for job in jobs:
        record = store.record_of(job)
        left = range(0) if record["state"] in store.DONE else range(len(record["epochs"]), job.settings.epochs)
        on = sum(run.rates_at(job.settings, epoch).coefficient > 0 for epoch in left)
        parts = [(n, epoch_seconds(job, penalised)) for n, penalised in ((on, True), (len(left) - on, False)) if n]
        known = [n * seconds for n, seconds in parts if seconds is not None]
        totals.append(sum(known) / 3600 if len(known) == len(parts) else None)
    return totals


def _epoch_seconds(job: Job, penalised: bool, device: torch.device) -> float | None:
    stepper, test = run.set_up(job, device)
    step, size = stepper.step, job.settings.batch_size
    batches = step.images.epoch(size, torch.Generator())[:4]

    def training() -> Callable[[], object]:
        stream = itertools.cycle(batches)
        stepper.prepare(Rates(lr=1e-3, weight_decay=0, coefficient=1e-3 * penalised), batches)
        return lambda: stepper(next(stream))

    tests = len(test) / min(size, len(test))
    test.images, test.labels = test.images[:size], test.labels[:size]
    cases = [Case({}, training), Case({}, lambda: functools.partial(step.evaluate, test, size))]
    interleave(cases, device, budget=0)
    train_ms, test_ms = (estimate(case.milliseconds).median for case in cases)
    if train_ms is None or test_ms is None:
        return None
    return (train_ms * len(batch_sizes(len(step.images), size)) + test_ms * tests) / 1e3
