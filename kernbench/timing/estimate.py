"""How long a study will take, from a few steps of each kind of run in it."""

import functools
import json
from collections.abc import Callable, Sequence

import torch

from kernbench.errors import RunError
from kernbench.regularizers.methods.registry import find
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.schedule import value_at
from kernbench.runs.settings import KEYS, Settings
from kernbench.timing.timer import Case, estimate, interleave
from kernbench.training import evaluation
from kernbench.training.preparation import set_up
from kernbench.training.step import Rates


def hours(jobs: Sequence[Job], device: torch.device) -> list[float]:
    """What is left of each job, with evaluation. A step that fails is an error."""
    timed: dict[str, float] = {}

    def epoch_seconds(job: Job, penalised: bool) -> float:
        key = _kind(job.settings, penalised)
        if key not in timed:
            timed[key] = _epoch_seconds(job, penalised, device)
        return timed[key]

    totals = []
    for job in jobs:
        record = store.record_of(job)
        left = range(0) if record.done else range(len(record.epochs), job.settings.epochs)
        on = sum(value_at(job.settings.coefficient, epoch) > 0 for epoch in left)
        parts = [n * epoch_seconds(job, penalised) for n, penalised in ((on, True), (len(left) - on, False)) if n]
        totals.append(sum(parts) / 3600)
    return totals


def _kind(settings: Settings, penalised: bool) -> str:
    """The same for runs whose steps take the same time. With its penalty off, a step is usually the plain one."""
    method = find(settings.method)
    plain = not (penalised or method.hooks)
    names = [name for name, key in KEYS.items() if key.timed and (key.owner == "run" or not plain)]
    return json.dumps([penalised, *(getattr(settings, name) for name in names)])


def _epoch_seconds(job: Job, penalised: bool, device: torch.device) -> float:
    stepper, images, test, *_ = set_up(job, device)
    step, size = stepper.step, job.settings.batch_size
    batches = images.epoch(size, torch.Generator())[:1]

    def training() -> Callable[[], object]:
        stepper.prepare(Rates(lr=0, weight_decay=0, coefficient=1e-3 if penalised else 0), batches)
        return lambda: stepper(batches[0])

    tests = len(test) / min(size, len(test))
    test.images, test.labels = test.images[:size], test.labels[:size]
    cases = [Case(training), Case(lambda: functools.partial(evaluation.accuracy, step, test, size))]
    interleave(cases, device, budget=0)
    train_ms, test_ms = (estimate(case.milliseconds).median for case in cases)
    if train_ms is None or test_ms is None:
        raise RunError(f"{job} cannot be estimated, as its step fails: {cases[0].failure or cases[1].failure}")
    return (train_ms * len(images) / len(batches[0][0]) + test_ms * tests) / 1e3
