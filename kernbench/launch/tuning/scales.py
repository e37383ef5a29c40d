"""Each penalty's own scale, around which its coefficient is searched."""

import dataclasses
from collections.abc import Sequence

import torch

from kernbench.regularizers.names import STRENGTH
from kernbench.runs.job import Job
from kernbench.runs.settings import Settings
from kernbench.training.balance import balanced_coefficients
from kernbench.training.preparation import choice_of, set_up

_MOST_IMAGES = 256


def own_scales(plain: Job, methods: Sequence[Settings]) -> list[float | None]:
    """What `auto` gives at the start of the plain job. On the CPU, so that every machine plans the same trials."""
    settings = dataclasses.replace(plain.settings, precision="fp32")
    run = set_up(dataclasses.replace(plain, settings=settings), torch.device("cpu"))
    step = run.stepper.step
    batches = run.train.epoch(min(settings.batch_size, _MOST_IMAGES), torch.Generator().manual_seed(0))
    regularizers = [choice_of(each).regularizer(step.model) for each in methods]
    return balanced_coefficients(step, settings, batches, regularizers, STRENGTH)
