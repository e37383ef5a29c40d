"""From a job to its untrained step and its images."""

import hashlib
from typing import NamedTuple

import torch
from torch import nn

from kernbench.data import datasets, shares
from kernbench.data.augment import DeviceImages, channel_statistics
from kernbench.data.images import Dataset, Split
from kernbench.data.rows import with_channels
from kernbench.data.streaming import images_for
from kernbench.errors import RunError
from kernbench.hardware import memory, runtime
from kernbench.hardware.team import ALONE, Team
from kernbench.models import catalogue, pretrained
from kernbench.models.blueprint import Blueprint
from kernbench.models.specimen import specimen
from kernbench.models.stored import inputs_of
from kernbench.regularizers.methods import plugins
from kernbench.regularizers.methods.registry import find
from kernbench.regularizers.treatment import Choice
from kernbench.runs.job import Job
from kernbench.runs.record import Inputs
from kernbench.runs.settings import Settings
from kernbench.training import draws, optimizers, shared
from kernbench.training.step import Step
from kernbench.training.stepper import Stepper


class Prepared(NamedTuple):
    stepper: Stepper
    train: DeviceImages
    test: DeviceImages
    inputs: Inputs
    leaked: int


def derive(seed: int, *purpose: object) -> int:
    """An independent seed for each purpose and epoch. So no generator has state to carry between epochs."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:4])


def choice_of(settings: Settings) -> Choice:
    return Choice(settings.method, settings.engine, settings.layers, settings.options, settings.normalize)


def set_up(job: Job, device: torch.device, team: Team = ALONE) -> Prepared:
    settings = job.settings
    runtime.prepare(device, settings.precision)
    for path in job.plugins:
        plugins.load_file(path)
    data = _data(job)
    plan = Blueprint.for_images(settings.model, data.train.images.shape, data.classes)
    _require_unchanged("plug-in", find(settings.method).plugin, settings.plugin)
    _require_unchanged("plug-in", catalogue.source_of(settings.model), settings.model_source)
    tried = specimen(plan)
    memory.require_model(lambda: tried.model, 3, device, settings.model)
    start = pretrained.load(plan, job.pretrained) if job.pretrained else None
    _require_unchanged("pretrained weights", start and start.digest, settings.pretrained)

    def make_model() -> nn.Module:
        model = catalogue.build(plan)
        if start:
            model.load_state_dict(start.state, strict=False)
        return model

    mean, deviation = (start and start.statistics) or channel_statistics(data.train.images)
    statistics = mean.expand(plan.channels), deviation.expand(plan.channels)
    trained, scored = (Split(with_channels(x, plan.channels), y) for x, y in (data.train, data.test))
    train = images_for(trained, statistics, device, settings.augment, data.classes, team)
    test = images_for(shares.of_split(scored, team), statistics, device)
    make_optimizer = optimizers.named(settings.optimizer, settings.momentum)
    torch.manual_seed(derive(settings.seed, "weights"))
    step = (shared.SharedStep if team.size > 1 else Step)(
        train,
        make_model,
        make_optimizer,
        choice_of(settings),
        settings.precision,
        settings.label_smoothing,
        tried.channels_last,
        team,
    )
    if step.regularizer and settings.plugin and tried.random:
        draws.keep_apart(step.regularizer, device)
    inputs = inputs_of(plan, data.class_names, statistics)
    stepper = Stepper(step, compile_network=job.compiled)
    if isinstance(step, shared.SharedStep):
        step.random = tried.random
        stepper.eager_reason = shared.EAGER if device.type == "cuda" else None
    return Prepared(stepper, train, test, inputs, data.leaked)


def _data(job: Job) -> Dataset:
    settings = job.settings
    whole = datasets.load_planned(job.dataset, job.data_dir, job.layout, settings.image_size, settings.data)
    _require_unchanged("data", whole.digest, settings.data)
    return as_trained(whole, settings)


def as_trained(whole: Dataset, settings: Settings) -> Dataset:
    """The images that are scored on are set aside first, so they are all there and their labels are clean."""
    kept = whole.held_out(settings.validation).with_train_fraction(
        settings.train_fraction, derive(settings.seed, "kept")
    )
    return kept.with_label_noise(settings.label_noise, derive(settings.seed, "labels"))


def _require_unchanged(what: str, now: str | None, planned: str | None) -> None:
    if now != planned:
        raise RunError(f"its {what} changed after the run was planned. Run the command again.")
