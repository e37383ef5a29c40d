"""How long a study will take, from a few steps of each kind of run in it."""

import functools
import itertools
import json
from collections.abc import Callable, Sequence

import torch

from kernbench.data.augment import batch_sizes
from kernbench.regularizers.methods.registry import find
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.settings import KEYS, Settings
from kernbench.timing.timer import Case, estimate, interleave
from kernbench.training import evaluation, run
from kernbench.training.step import Rates


def hours(jobs: Sequence[Job], device: torch.device) -> list[float | None]:
    """What is left of each job, with evaluation. None where its step fails."""
    timed: dict[str, float | None] = {}

    def epoch_seconds(job: Job, penalised: bool) -> float | None:
        key = _kind(job.settings, penalised)
        if key not in timed:
            timed[key] = _epoch_seconds(job, penalised, device)
        return timed[key]

    totals: list[float | None] = []
    for job in jobs:
        record = store.record_of(job)
        left = range(0) if record.done else range(len(record.epochs), job.settings.epochs)
        on = sum(run.rates_at(job.settings, epoch).coefficient > 0 for epoch in left)
        parts = [(n, epoch_seconds(job, penalised)) for n, penalised in ((on, True), (len(left) - on, False)) if n]
        known = [n * seconds for n, seconds in parts if seconds is not None]
        totals.append(sum(known) / 3600 if len(known) == len(parts) else None)
    return totals


def _kind(settings: Settings, penalised: bool) -> str:
    """The same for runs whose steps take the same time. With its penalty off, a step is usually the plain one."""
    method = find(settings.method)
    plain = not (penalised or method.before_training or method.after_step)
    names = [name for name, key in KEYS.items() if key.timed and (key.owner == "run" or not plain)]
    return json.dumps([penalised, *(getattr(settings, name) for name in names)])


def _epoch_seconds(job: Job, penalised: bool, device: torch.device) -> float | None:
    stepper, images, test = run.set_up(job, device)
    step, size = stepper.step, job.settings.batch_size
    batches = images.epoch(size, torch.Generator())[:4]

    def training() -> Callable[[], object]:
        stream = itertools.cycle(batches)
        stepper.prepare(Rates(lr=1e-3, weight_decay=0, coefficient=1e-3 if penalised else 0), batches)
        return lambda: stepper(next(stream))

    tests = len(test) / min(size, len(test))
    test.images, test.labels = test.images[:size], test.labels[:size]
    cases = [Case(training), Case(lambda: functools.partial(evaluation.accuracy, step, test, size))]
    interleave(cases, device, budget=0)
    train_ms, test_ms = (estimate(case.milliseconds).median for case in cases)
    if train_ms is None or test_ms is None:
        return None
    return (train_ms * len(batch_sizes(len(images), size)) + test_ms * tests) / 1e3
