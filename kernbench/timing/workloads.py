"""What `kernbench time` times: a penalty's value and gradient, or a whole training step."""

import functools
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from kernbench.data import shapes
from kernbench.data.augment import DeviceImages, channel_statistics
from kernbench.data.images import Split
from kernbench.data.synthetic import random_images, random_weight
from kernbench.hardware import memory, runtime
from kernbench.hardware.streams import seconds_a_call
from kernbench.models import catalogue
from kernbench.models.blueprint import Blueprint
from kernbench.models.specimen import specimen
from kernbench.regularizers.api import Regularizer, penalty
from kernbench.regularizers.backends.choice import backend_on
from kernbench.regularizers.layers import select
from kernbench.regularizers.methods.registry import find
from kernbench.regularizers.names import BASE
from kernbench.regularizers.precision import as_published
from kernbench.regularizers.treatment import Choice
from kernbench.runs.names import AUGMENTATIONS, is_resnet
from kernbench.timing.rows import Subject, Timed
from kernbench.timing.timer import Case, Estimate, estimate, interleave, ratio
from kernbench.training import optimizers
from kernbench.training.step import Rates, Step
from kernbench.training.stepper import Stepper

Pick = tuple[str, str]  # a method and an engine
_SAMPLED_LAYER = "layer3.0.conv2"  # every built-in ResNet has it
_EPOCH_IMAGES = 50_000  # CIFAR's
log = logging.getLogger(__name__)


def picks(names: Sequence[str], engines: Sequence[str]) -> list[Pick]:
    """A method without a fast head is the same in every engine, and is timed once."""
    found = []
    for name in names:
        term = find(name).penalty
        found += [(name, engine) for engine in (engines if term and term.head else engines[:1])]
    return found


@dataclass
class Bench:
    """Times the picks on one subject after another, each for `budget` seconds.

    `samples` has a weight of each subject on which both ph0 and mst ran, to check the one against the other.
    """

    picks: Sequence[Pick]
    device: torch.device
    budget: float
    rows: list[Timed] = field(default_factory=list)
    routes: dict[str, str] = field(default_factory=dict)
    samples: dict[str, Tensor] = field(default_factory=dict)

    def time_shape(self, shape: shapes.Shape, stride: int) -> None:
        """Through `kernbench.penalty`."""
        label, weight = shapes.label(shape), random_weight(shape, self.device).requires_grad_()

        def value(method: str, engine: str) -> Callable[[], Tensor]:
            return functools.partial(penalty, method, weight, stride, engine=engine)

        rows = self._time_penalties(Subject(shape=label, stride=stride), value, [weight])
        self._keep(rows, lambda: (label, weight))

    def time_layers(self, plan: Blueprint, layers: Sequence[str]) -> None:
        """Through `kernbench.Regularizer`."""
        memory.require_model(lambda: specimen(plan).model, 2, self.device, plan.name)
        model = _seeded_model(plan).to(self.device)
        weights = list(dict.fromkeys(source for layer in select(model, layers)[0] for source in layer.sources))

        def value(method: str, engine: str) -> Callable[[], Tensor]:
            return Regularizer(model, method, layers=layers, engine=engine)

        rows = self._time_penalties(_subject(plan, layers), value, weights)
        self._keep(rows, lambda: _sample(plan.name, model, layers))

    def time_steps(
        self, plan: Blueprint, layers: Sequence[str], batch_size: int, precision: str, compiled: bool
    ) -> None:
        """The step that `train` takes, on random images. `base` is always among the rows."""
        memory.require_model(lambda: specimen(plan).model, 3, self.device, plan.name)
        runtime.prepare(self.device, precision)
        split = _random_images(8 * batch_size, plan.size[0])
        images = DeviceImages(split, channel_statistics(split.images), self.device, AUGMENTATIONS)
        batches = images.epoch(batch_size, torch.Generator().manual_seed(0))
        steppers: dict[Pick, Stepper] = {}
        shares: dict[Pick, float] = {}  # of a step, in what a method does once an epoch

        def set_up(method: str, engine: str) -> Callable[[], object]:
            choice = Choice(method, engine, layers)
            step = Step(
                images,
                lambda: _seeded_model(plan),
                optimizers.sgd(0.9),
                choice,
                precision,
                0.0,
                specimen(plan).channels_last,
            )
            stepper = Stepper(step, compile_network=compiled)
            stepper.prepare(Rates(lr=1e-3, weight_decay=5e-4, coefficient=1e-3), batches)
            steppers[method, engine], stream = stepper, itertools.cycle(batches)
            if step.treatment.method.before_epoch:
                once = 1e3 * seconds_a_call(step.treatment.before_epoch, 1, self.device)
                shares[method, engine] = once * min(batch_size / _EPOCH_IMAGES, 1)
            return lambda: stepper(next(stream))

        plain = (BASE, "fast")
        picked = [plain, *(pick for pick in self.picks if pick[0] != BASE)]
        cases, rows = self._run({**_subject(plan, layers), "batch_size": batch_size}, picked, set_up, shares)
        for pick, row in zip(cases, rows, strict=True):
            row["relative_time"], row["relative_low"], row["relative_high"] = ratio(cases[pick], cases[plain])
            row["eager"] = steppers[pick].eager_reason if pick in steppers else None
            self.routes |= steppers[pick].routes if pick in steppers else {}
        self._keep(rows, lambda: _sample(plan.name, _seeded_model(plan), layers))

    def _time_penalties(
        self, subject: Subject, make: Callable[[str, str], Callable[[], Tensor]], weights: list[Tensor]
    ) -> list[Timed]:
        def set_up(method: str, engine: str) -> Callable[[], object]:
            value = make(method, engine)
            torch.autograd.grad(value(), weights, allow_unused=True)
            return lambda: torch.autograd.grad(value(), weights, allow_unused=True)

        cases, rows = self._run(subject, self.picks, set_up)
        for (method, engine), row in zip(cases, rows, strict=True):
            twin = cases.get((method, "reference")) if engine == "fast" else None
            speedup = ratio(twin, cases[method, engine]) if twin else Estimate()
            row["speedup"], row["speedup_low"], row["speedup_high"] = speedup
        return rows

    def _run(
        self,
        subject: Subject,
        picked: Sequence[Pick],
        set_up: Callable[[str, str], Callable[[], object]],
        added: Mapping[Pick, float] = {},
    ) -> tuple[dict[Pick, Case], list[Timed]]:
        """A fixed product runs in the same rounds, to tell later whether the machine itself had slowed."""
        log.info("timing %s", subject.get("shape") or subject["model"])
        matrix = torch.full((512, 512), 0.5, device=self.device)

        def product() -> Callable[[], object]:
            torch.mm(matrix, matrix)
            return lambda: torch.mm(matrix, matrix)

        cases, yardstick = {pick: Case(functools.partial(set_up, *pick)) for pick in picked}, Case(product)
        with as_published():
            interleave([*cases.values(), yardstick], self.device, self.budget)
        for pick, milliseconds in added.items():
            cases[pick].milliseconds = [each + milliseconds for each in cases[pick].milliseconds]
        return cases, [_row(subject, pick, case, yardstick) for pick, case in cases.items()]

    def _keep(self, rows: list[Timed], sample: Callable[[], tuple[str, Tensor]]) -> None:
        self.rows += rows
        self.routes |= backend_on(self.device).routes
        if {"ph0", "mst"} <= {row["method"] for row in rows if not row["failure"]}:
            label, weight = sample()
            self.samples[label] = weight.detach().to(self.device)


def _row(subject: Subject, pick: Pick, case: Case, yardstick: Case) -> Timed:
    median, low, high = estimate(case.milliseconds)
    return {
        **subject,
        "method": pick[0],
        "engine": pick[1],
        "median_ms": median,
        "ci_low_ms": low,
        "ci_high_ms": high,
        "rounds": len(case.milliseconds),
        "peak_mb": case.peak_mb,
        "failure": case.failure,
        "yardstick_ms": estimate(yardstick.milliseconds).median,
    }


def _subject(plan: Blueprint, layers: Sequence[str]) -> Subject:
    subject = Subject(model=plan.name, layers="+".join(layers))
    if plan.size != Blueprint(plan.name).size:
        subject["image_size"] = plan.size[0]
    return subject


def _sample(name: str, model: torch.nn.Module, layers: Sequence[str]) -> tuple[str, Tensor]:
    if is_resnet(name):
        return f"{name} {_SAMPLED_LAYER}", model.get_parameter(f"{_SAMPLED_LAYER}.weight")
    covered = select(model, layers)[0]
    layer = covered[len(covered) // 2]
    return f"{name} {layer.name}", layer.weight


def _random_images(count: int, size: int) -> Split:
    images, labels = random_images(count)
    return Split(np.resize(images, (count, size, size, 3)), labels)


def _seeded_model(plan: Blueprint) -> torch.nn.Module:
    torch.manual_seed(0)
    return catalogue.build(plan)
