"""Keeping a plug-in's random numbers apart from dropout's, so that every method drops the same units."""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor

from kernbench.regularizers.api import Regularizer


def keep_apart(regularizer: Regularizer, device: torch.device) -> None:
    """If the penalty draws from torch's global generators, it gets them seeded from its own, and gives them back.

    No CUDA graph can hold that. A penalty that takes `noise` needs none of it.
    """
    formula, devices = regularizer.penalty.formula, [device] if device.type == "cuda" else []

    def states() -> Tensor:
        return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, devices)])

    @functools.wraps(formula)
    def apart(*arguments: Any, **options: Any) -> Tensor:
        with torch.random.fork_rng(devices):
            torch.manual_seed(int(torch.randint(1 << 62, (), generator=regularizer.generator)))
            return formula(*arguments, **options)

    before = states()
    regularizer()
    if not torch.equal(before, states()):
        regularizer.penalty = dataclasses.replace(regularizer.penalty, formula=apart, on_host=True)
