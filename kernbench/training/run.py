"""One run, from its settings or its checkpoint to its stored result."""

import functools
import hashlib
import logging
import math
import random
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from kernbench.data import datasets
from kernbench.data.augment import DeviceImages, channel_statistics
from kernbench.data.images import Dataset
from kernbench.errors import RunError
from kernbench.geometry.redundancy import summarise
from kernbench.hardware import memory, runtime
from kernbench.hardware.streams import synchronize
from kernbench.regularizers.layers import select
from kernbench.regularizers.methods import plugins
from kernbench.regularizers.methods.registry import find
from kernbench.regularizers.treatment import Choice
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.record import Epoch, Record
from kernbench.runs.schedule import value_at
from kernbench.runs.settings import Settings
from kernbench.training import checkpoint, evaluation, models, optimizers
from kernbench.training.pacing import Pacer
from kernbench.training.step import Rates, Step
from kernbench.training.stepper import Stepper

log = logging.getLogger(__name__)


def derive(seed: int, *purpose: object) -> int:
    """An independent seed for each purpose and epoch. So no generator has state to carry between epochs."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:4])


class Prepared(NamedTuple):
    """A run's untrained step, and its images."""

    stepper: Stepper
    train: DeviceImages
    test: DeviceImages


def _data(job: Job) -> Dataset:
    return datasets.load(job.dataset, job.data_dir, layout=job.layout)


def set_up(job: Job, device: torch.device) -> Prepared:
    settings = job.settings
    runtime.prepare(device, settings.precision)
    for path in job.plugins:
        plugins.load_file(path)
    whole = _data(job)
    if (whole.digest, find(settings.method).plugin) != (settings.data, settings.plugin):
        raise RunError("its data or plug-in changed after the run was planned. Run the command again.")
    data = whole.held_out(settings.validation)
    statistics = channel_statistics(data.train.images)
    images = DeviceImages(data.train, statistics, device, settings.augment)
    make_model = functools.partial(models.build, settings.model, data.train.images.shape[3], data.classes)
    memory.require_model(make_model, 3, device, settings.model)
    choice = Choice(settings.method, settings.engine, settings.layers, settings.options)
    torch.manual_seed(derive(settings.seed, "weights"))
    step = Step(images, make_model, optimizers.sgd(settings.momentum), choice, settings.precision)
    return Prepared(Stepper(step, compile_network=job.compiled), images, DeviceImages(data.test, statistics, device))


def rates_at(settings: Settings, epoch: int) -> Rates:
    return Rates(*(value_at(getattr(settings, name), epoch) for name in Rates._fields))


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
    record.leaked = _data(job).held_out(settings.validation).leaked
    store.save(folder, record)

    checkpoints, pacer = checkpoint.Checkpoints(folder), Pacer(run.stepper, settings, record.paces)
    for epoch in range(len(record.epochs), settings.epochs):
        metrics = _epoch(run, pacer, settings, epoch, advance)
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
        record.geometry = summarise([layer.module.weight for layer in select(step.model, "conv")[0]])
        checkpoint.write_tensors(folder / store.WEIGHTS, step.model.state_dict())
    store.save(folder, record)
    (folder / store.CHECKPOINT).unlink(missing_ok=True)


def _epoch(run: Prepared, pacer: Pacer, settings: Settings, epoch: int, advance: Callable[[float], None]) -> Epoch:
    """The time covers shuffling, augmentation and every step, but not preparing, pacing or evaluation."""
    stepper, step, rates = run.stepper, run.stepper.step, rates_at(settings, epoch)
    start = time.perf_counter()
    order = torch.Generator().manual_seed(derive(settings.seed, "data", epoch))
    batches = run.train.epoch(settings.batch_size, order)
    seconds = time.perf_counter() - start

    stepper.prepare(rates, batches)
    pacer.before_epoch(epoch, batches)
    if step.regularizer:
        step.regularizer.generator.manual_seed(derive(settings.seed, "penalty", epoch))
    for seed_global in (torch.manual_seed, np.random.seed, random.seed):  # only a plug-in draws from these
        seed_global(derive(settings.seed, "plug-in", epoch))
    step.totals.zero_()

    synchronize(step.device)
    start = time.perf_counter()
    try:
        for done, batch in enumerate(batches, 1):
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
        lr=rates.lr,
        weight_decay=rates.weight_decay,
        coefficient=rates.coefficient,
        loss=loss,
        penalty=penalty if step.active else None,
        seconds=seconds,
        top1=top1,
        top5=top5,
    )


def _finite(step: Step) -> bool:
    return bool(torch.stack([tensor.isfinite().all() for tensor in step.model.state_dict().values()]).all())
