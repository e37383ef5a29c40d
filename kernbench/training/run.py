"""One run, from its settings or its checkpoint to its stored result."""

import logging
import math
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kernbench.data.streaming import StreamedImages
from kernbench.errors import RunError
from kernbench.geometry.redundancy import summarise
from kernbench.hardware import runtime
from kernbench.hardware.streams import synchronize
from kernbench.hardware.team import ALONE, Team
from kernbench.models.catalogue import covered_by_default
from kernbench.regularizers.balance import NOTHING, PATIENCE
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.record import Epoch, Record
from kernbench.runs.schedule import rate_share, value_at
from kernbench.runs.settings import Settings
from kernbench.training import checkpoint, draws, evaluation
from kernbench.training.balance import balanced_coefficients
from kernbench.training.pacing import Pacer
from kernbench.training.preparation import Prepared, derive, set_up
from kernbench.training.step import Batch, Rates, Step
from kernbench.training.stepper import Stepper

log = logging.getLogger(__name__)


def train(job: Job, device_name: str, advance: Callable[[float], None], team: Team = ALONE) -> None:
    """The caller holds the run's lock. In a team, all call this, and only the leader holds the lock and writes."""
    settings, folder, device = job.settings, job.folder, runtime.choose_device(device_name)
    run = set_up(job, device, team)
    step = run.stepper.step
    record, resumed = _resume(job, step)
    record.state, record.paces = "running", record.paces or []
    record.leaked, record.inputs = run.leaked, run.inputs
    if team.leads:
        store.save(folder, record)
    if settings.strength and record.auto_coefficient is None:
        record.auto_coefficient = _auto_coefficient(run, settings)
        log.info("%s: the coefficient is %g", job, record.auto_coefficient, extra={"progress": True})

    checkpoints, pacer = checkpoint.Checkpoints(folder, team), Pacer(run.stepper, settings, record.paces)
    for epoch in range(len(record.epochs), settings.epochs):
        metrics = _epoch(run, pacer, checkpoints, record, resumed, advance)
        record.epochs.append(metrics)
        record.steps = 0
        _note_environment(run.stepper, record)
        summary = "loss {loss:.4g}, top-1 {top1:.2f}%, {seconds:.2f} s".format(**metrics)
        log.info("%s: epoch %d/%d, %s", job, epoch + 1, settings.epochs, summary, extra={"progress": True})
        if not team.agreed(math.isfinite(metrics["loss"]) and _finite(step)):
            log.warning("%s: diverged in epoch %d", job, epoch + 1)
            record.state = "diverged"
            break
        if epoch + 1 < settings.epochs:
            checkpoints.after_epoch(step.state(), record)
    else:
        record.state = "finished"
    if not team.leads:
        return
    if record.state == "finished":
        step.treatment.finish()
        record.geometry = _geometry(step.model, settings.model)
        checkpoint.write_tensors(folder / store.WEIGHTS, step.model.state_dict())
    store.save(folder, record)
    store.clear_checkpoints(folder)


def _resume(job: Job, step: Step) -> tuple[Record, dict[str, Tensor]]:
    """Load the checkpoint, if there is one. Returns its record, and what it holds beyond the step's state."""
    saved = checkpoint.read(job.folder)
    if saved is None:
        return Record.pending(job), {}
    tensors, record = saved
    step.load(tensors)
    if record.steps:
        log.info("%s: resuming after step %d of epoch %d", job, record.steps, len(record.epochs) + 1)
    else:
        log.info("%s: resuming after epoch %d", job, len(record.epochs))
    return record, {name: tensors[name] for name in tensors.keys() - step.state().keys()}


def _note_environment(stepper: Stepper, record: Record) -> None:
    environment = runtime.environment(stepper.step.device, record.settings.precision)
    environment["routes"] = stepper.routes
    if isinstance(stepper.step.source, StreamedImages):
        environment["streamed"] = True
    if environment not in record.environments:
        record.environments.append(environment)
    record.eager = record.eager or stepper.eager_reason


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
    draws.seed_all(derive(settings.seed, "plug-in", epoch))


def _rate_shares(settings: Settings, epoch: int, steps: int) -> list[float]:
    """Of the schedule's rate, for each of the epoch's steps."""
    total = settings.epochs * steps
    decay_until = total if settings.lr_decay == "cosine" else None
    return [rate_share(epoch * steps + taken, settings.lr_warmup * total, decay_until) for taken in range(steps)]


def _epoch(
    run: Prepared,
    pacer: Pacer,
    checkpoints: checkpoint.Checkpoints,
    record: Record,
    resumed: dict[str, Tensor],
    advance: Callable[[float], None],
) -> Epoch:
    """The rest of the epoch. If the record has steps of it, `resumed` has their time and the generators.

    The time covers shuffling, augmentation and every step, but not preparing, pacing, saving or evaluation.
    """
    stepper, step, settings, epoch = run.stepper, run.stepper.step, record.settings, len(record.epochs)
    rates = Rates(*(value_at(getattr(settings, name), epoch) for name in Rates._fields))
    if record.auto_coefficient:
        rates = rates._replace(coefficient=rates.coefficient * record.auto_coefficient)
    start = time.perf_counter()
    batches = _batches(run, settings, epoch)
    seconds = time.perf_counter() - start

    stepper.prepare(rates, batches)
    if not record.steps:
        pacer.before_epoch(epoch, batches)
        step.totals.zero_()
    if step.regularizer:
        step.regularizer.generator.manual_seed(derive(settings.seed, "penalty", epoch))
    _seed_global(settings, epoch)
    if record.steps:
        draws.restore(resumed, step.regularizer, step.device)
        seconds = resumed["seconds"].item()
    shares, due = _rate_shares(settings, epoch, len(batches)), checkpoints.due(step.device)

    synchronize(step.device)
    start = time.perf_counter()
    if not record.steps:
        step.treatment.before_epoch()
    try:
        for batch in batches[record.steps :]:
            if step.rates.lr != (lr := rates.lr * shares[record.steps]):
                step.set_rates(rates._replace(lr=lr))
            stepper(batch)
            record.steps += 1
            if record.steps < len(batches) and next(due):  # which has then waited for the device
                seconds += time.perf_counter() - start
                _save_within_epoch(stepper, checkpoints, record, seconds)
                start = time.perf_counter()
            advance(epoch + record.steps / len(batches))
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


def _save_within_epoch(stepper: Stepper, checkpoints: checkpoint.Checkpoints, record: Record, seconds: float) -> None:
    step = stepper.step
    _note_environment(stepper, record)
    more = draws.saved(step.regularizer, step.device) | {"seconds": torch.tensor(seconds, dtype=torch.float64)}
    checkpoints.within_epoch(step.state() | more, record)


def _geometry(model: torch.nn.Module, name: str) -> dict[str, float | None] | None:
    covered = covered_by_default(model, name)
    return summarise([layer.weight for layer in covered]) if covered else None


def _finite(step: Step) -> bool:
    return bool(torch.stack([tensor.isfinite().all() for tensor in step.model.state_dict().values()]).all())
