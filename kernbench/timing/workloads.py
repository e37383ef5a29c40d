"""What `kernbench time` times: a penalty's value and gradient, or a whole training step."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernbench.data.augment import DeviceImages, channel_statistics
from kernbench.data.images import Split
from kernbench.hardware import runtime
from kernbench.regularizers.api import Regularizer, penalty
from kernbench.timing import shapes
from kernbench.timing.timer import Case, estimate, interleave, ratio, result
from kernbench.training import models
from kernbench.training.replay import Stepper
from kernbench.training.step import Rates, Step

Choice = tuple[str, str]  # a method and an engine
Row = dict[str, Any]


def random_weight(shape: shapes.Shape, device: torch.device) -> Tensor:
    """The same on every call, with filter norms like those of a freshly initialised layer."""
    weight = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return weight.mul_((3 * weight[0].numel()) ** -0.5).to(device)


def time_shape(
    shape: shapes.Shape, stride: int, choices: Sequence[Choice], device: torch.device, budget: float
) -> list[Row]:
    """Through `kernbench.penalty`."""
    weight = random_weight(shape, device).requires_grad_()

    def value(method: str, engine: str) -> Callable[[], Tensor]:
        return functools.partial(penalty, method, weight, stride, engine=engine)

    return _time_penalties({"shape": shapes.label(shape), "stride": stride}, value, [weight], choices, budget)


def time_layers(
    name: str,
    model: torch.nn.Module,
    layers: Sequence[str],
    choices: Sequence[Choice],
    device: torch.device,
    budget: float,
) -> list[Row]:
    """Through `kernbench.Regularizer`."""
    weights = [layer.module.weight for layer in Regularizer(model.to(device), "so", layers=layers).layers]

    def value(method: str, engine: str) -> Callable[[], Tensor]:
        return Regularizer(model, method, layers=layers, engine=engine)

    return _time_penalties({"model": name, "layers": "+".join(layers)}, value, weights, choices, budget)


def _time_penalties(
    subject: Row,
    make: Callable[[str, str], Callable[[], Tensor]],
    weights: list[Tensor],
    choices: Sequence[Choice],
    budget: float,
) -> list[Row]:
    def set_up(method: str, engine: str) -> Callable[[], object]:
        value = make(method, engine)
        torch.autograd.grad(value(), weights)
        return lambda: torch.autograd.grad(value(), weights)

    cases = {c: Case(subject | {"method": c[0], "engine": c[1]}, functools.partial(set_up, *c)) for c in choices}
    rows = _run(cases, weights[0].device, budget)
    for (method, engine), row in zip(cases, rows, strict=True):
        twin = cases.get((method, "reference")) if engine == "fast" else None
        speedup = ratio(twin, cases[method, engine]) if twin else (None, None, None)
        row.update(zip(("speedup", "speedup_low", "speedup_high"), speedup, strict=True))
    return rows


def time_steps(
    name: str,
    batch_size: int,
    precision: str,
    layers: Sequence[str],
    choices: Sequence[Choice],
    device: torch.device,
    budget: float,
) -> list[Row]:
    """The step that `train` takes, on random images of CIFAR-100's size. `base` is always among the rows."""
    runtime.prepare(device, precision)
    rng = np.random.default_rng(0)
    split = Split(
        rng.integers(256, size=(8 * batch_size, 32, 32, 3), dtype=np.uint8), rng.integers(100, size=8 * batch_size)
    )
    images = DeviceImages(split, channel_statistics(split.images), device, ("crop", "flip", "rotate"))
    batches = images.epoch(batch_size, torch.Generator().manual_seed(0))
    eager: dict[Choice, str | None] = {}

    def set_up(method: str, engine: str) -> Callable[[], object]:
        model = seeded_model(name)
        regularizer = None if method == "base" else Regularizer(model, method, layers=layers, engine=engine)
        stepper, stream = Stepper(Step(model, images, regularizer, 0.9, precision)), itertools.cycle(batches)
        stepper.prepare(Rates(lr=1e-3, weight_decay=5e-4, coefficient=1e-3), batches)
        eager[method, engine] = stepper.eager_reason
        return lambda: stepper(next(stream))

    subject = {"model": name, "layers": "+".join(layers), "batch_size": batch_size}
    everyone = [("base", "fast"), *choices]
    cases = {c: Case(subject | {"method": c[0], "engine": c[1]}, functools.partial(set_up, *c)) for c in everyone}
    rows = _run(cases, device, budget)
    for choice, row in zip(cases, rows, strict=True):
        relative = ratio(cases[choice], cases["base", "fast"])
        row.update(
            zip(("relative_time", "relative_low", "relative_high"), relative, strict=True), eager=eager.get(choice)
        )
    return rows


def seeded_model(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    return models.build(name, channels=3, classes=100)


def _run(cases: dict[Choice, Case], device: torch.device, budget: float) -> list[Row]:
    """A fixed product runs in the same rounds, to tell later whether the machine itself had slowed."""
    matrix = torch.full((512, 512), 0.5, device=device)

    def set_up() -> Callable[[], object]:
        torch.mm(matrix, matrix)
        return lambda: torch.mm(matrix, matrix)

    yardstick = Case({}, set_up)
    interleave([*cases.values(), yardstick], device, budget)
    return [result(case) | {"yardstick_ms": estimate(yardstick.milliseconds).median} for case in cases.values()]
