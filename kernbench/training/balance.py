"""Each penalty's own scale: the coefficient at which its gradient is a set share of the loss's."""

import dataclasses
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kernbench.regularizers.api import Regularizer
from kernbench.runs.job import Job
from kernbench.runs.settings import Settings
from kernbench.training import run
from kernbench.training.step import network_loss

SHARE = 0.1
_MOST_IMAGES = 256


def balanced_coefficients(plain: Job, methods: Sequence[Settings]) -> list[float | None]:
    """On the plain job's first weights and one training batch. None where there is no gradient to go by.

    It is measured on the CPU, so that every machine plans the same trials.
    """
    on_cpu = dataclasses.replace(plain, settings=dataclasses.replace(plain.settings, precision="fp32"))
    stepper, images, _ = run.set_up(on_cpu, torch.device("cpu"))
    model, size = stepper.step.model, min(plain.settings.batch_size, _MOST_IMAGES)
    network_loss(images, model, "fp32", images.epoch(size, torch.Generator().manual_seed(0))[0]).backward()
    found: list[float | None] = []
    for settings in methods:
        regularizer = Regularizer(model, settings.method, layers=settings.layers, **settings.options)
        weights = [layer.module.weight for layer in regularizer.layers]
        ours, theirs = _norm(torch.autograd.grad(regularizer(), weights)), _norm([weight.grad for weight in weights])
        found.append(SHARE * theirs / ours if 0 < ours < math.inf and 0 < theirs < math.inf else None)
    return found


def _norm(gradients: Sequence[Tensor | None]) -> float:
    return math.hypot(*(float(gradient.norm()) for gradient in gradients if gradient is not None))
