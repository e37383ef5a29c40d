"""One run, from its settings or its checkpoint to its stored result."""

import logging
import math
import random
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

from kernbench.errors import InputError, RunError
from kernbench.geometry.redundancy import summarise
from kernbench.hardware import runtime
from kernbench.hardware.streams import synchronize
from kernbench.regularizers.balance import NOTHING, PATIENCE
from kernbench.regularizers.layers import select
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.names import usual_layers
from kernbench.runs.record import Epoch, Record
from kernbench.runs.schedule import rate_share, value_at
from kernbench.runs.settings import Settings
from kernbench.training import checkpoint, evaluation
from kernbench.training.balance import balanced_coefficients
from kernbench.training.pacing import Pacer
from kernbench.training.preparation import Prepared, derive, set_up
from kernbench.training.step import Batch, Rates, Step

log = logging.getLogger(__name__)


def train(job: Job, device_name: str, advance: Callable[[float], None]) -> None:
    """The caller holds the run's lock."""
    settings, folder, device = job.settings, job.folder, runtime.choose_device(device_name)
    run = set_up(job, device)
    step, record = run.stepper.step, Record.pending(job)
    if saved := checkpoint.read(folder):
        step.load(saved[0])
        record = saved[1]
        log.info("%s: resuming after epoch %d", job, len(record.epochs))
    record.state, record.paces = "running", record.paces or []
    record.leaked, record.inputs = run.leaked, run.inputs
    store.save(folder, record)
    if settings.strength and record.auto_coefficient is None:
        record.auto_coefficient = _auto_coefficient(run, settings)
        log.info("%s: the coefficient is %g", job, record.auto_coefficient, extra={"progress": True})

    checkpoints, pacer = checkpoint.Checkpoints(folder), Pacer(run.stepper, settings, record.paces)
    for epoch in range(len(record.epochs), settings.epochs):
        metrics = _epoch(run, pacer, record, advance)
        record.epochs.append(metrics)
        environment = runtime.environment(device, settings.precision)
        environment["routes"] = run.stepper.routes
        if environment not in record.environments:
            record.environments.append(environment)
        record.eager = record.eager or run.stepper.eager_reason
        summary = "loss {loss:.4g}, top-1 {top1:.2f}%, {seconds:.2f} s".format(**metrics)
        log.info("%s: epoch %d/%d, %s", job, epoch + 1, settings.epochs, summary, extra={"progress": True})
        if not (math.isfinite(metrics["loss"]) and _finite(step)):
            log.warning("%s: diverged in epoch %d", job, epoch + 1)
            record.state = "diverged"
            break
        if epoch + 1 < settings.epochs:
            checkpoints.after_epoch(step.state(), record)
    else:
        record.state = "finished"
        step.treatment.finish()
        record.geometry = _geometry(step.model, settings.model)
        checkpoint.write_tensors(folder / store.WEIGHTS, step.model.state_dict())
    store.save(folder, record)
    (folder / store.CHECKPOINT).unlink(missing_ok=True)


def _auto_coefficient(run: Prepared, settings: Settings) -> float:
    """In three digits, so that a suite which writes the table's number repeats the run."""
    step = run.stepper.step
    assert step.regularizer
    _seed_global(settings, 0)
    (found,) = balanced_coefficients(step, settings, _batches(run, settings, 0), [step.regularizer], settings.strength)
    if found is None:
        raise RunError(f"`coefficient: auto` has nothing to go by after {PATIENCE} steps: {NOTHING}")
    return float(f"{found:.3g}")


def _batches(run: Prepared, settings: Settings, epoch: int) -> Sequence[Batch]:
    return run.train.epoch(settings.batch_size, torch.Generator().manual_seed(derive(settings.seed, "data", epoch)))


def _seed_global(settings: Settings, epoch: int) -> None:
    """For dropout, drop-path and plug-ins. Nothing else draws from these, so all methods drop the same units."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(derive(settings.seed, "plug-in", epoch))


def _rate_shares(settings: Settings, epoch: int, steps: int) -> list[float]:
    """Of the schedule's rate, for each of the epoch's steps."""
    total = settings.epochs * steps
    decay_until = total if settings.lr_decay == "cosine" else None
    return [rate_share(epoch * steps + taken, settings.lr_warmup * total, decay_until) for taken in range(steps)]


def _epoch(run: Prepared, pacer: Pacer, record: Record, advance: Callable[[float], None]) -> Epoch:
    """The time covers shuffling, augmentation and every step, but not preparing, pacing or evaluation."""
    stepper, step, settings, epoch = run.stepper, run.stepper.step, record.settings, len(record.epochs)
    rates = Rates(*(value_at(getattr(settings, name), epoch) for name in Rates._fields))
    if record.auto_coefficient:
        rates = rates._replace(coefficient=rates.coefficient * record.auto_coefficient)
    start = time.perf_counter()
    batches = _batches(run, settings, epoch)
    seconds = time.perf_counter() - start

    stepper.prepare(rates, batches)
    pacer.before_epoch(epoch, batches)
    if step.regularizer:
        step.regularizer.generator.manual_seed(derive(settings.seed, "penalty", epoch))
    _seed_global(settings, epoch)
    shares = _rate_shares(settings, epoch, len(batches))
    step.totals.zero_()

    synchronize(step.device)
    start = time.perf_counter()
    step.treatment.before_epoch()
    try:
        for done, (batch, share) in enumerate(zip(batches, shares, strict=True), 1):
            if step.rates.lr != rates.lr * share:
                step.set_rates(rates._replace(lr=rates.lr * share))
            stepper(batch)
            advance(epoch + done / len(batches))
    except (RuntimeError, ValueError):
        if _finite(step):  # otherwise a penalty choked on diverged weights, which the caller will see
            raise
    synchronize(step.device)
    seconds += time.perf_counter() - start
    loss, penalty = (step.totals / len(run.train)).tolist()
    top1, top5 = evaluation.accuracy(step, run.test, settings.batch_size)
    return Epoch(
        epoch=epoch + 1,
        lr=rates.lr * shares[-1],
        weight_decay=rates.weight_decay,
        coefficient=rates.coefficient,
        loss=loss,
        penalty=penalty if step.active else None,
        seconds=seconds,
        top1=top1,
        top5=top5,
    )


def _geometry(model: torch.nn.Module, name: str) -> dict[str, float | None] | None:
    try:
        covered = select(model, usual_layers(name))[0]
    except InputError:  # a plug-in's model may have no such layer
        return None
    return summarise([layer.weight for layer in covered])


def _finite(step: Step) -> bool:
    return bool(torch.stack([tensor.isfinite().all() for tensor in step.model.state_dict().values()]).all())
