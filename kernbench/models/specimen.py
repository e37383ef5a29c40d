"""A network tried on its images before any training."""

import functools
import textwrap
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kernbench.errors import InputError, describe
from kernbench.hardware import memory
from kernbench.models import catalogue
from kernbench.models.blueprint import Blueprint
from kernbench.models.registry import MODELS, Registered
from kernbench.regularizers.methods.plugins import locate
from kernbench.runs import names


class Specimen(NamedTuple):
    """`model` has shapes but no values. A network that calls `view` on an activation cannot be `channels_last`."""

    model: nn.Module
    channels_last: bool = True
    random: bool = False  # its forward pass draws random numbers, as dropout does


def specimen(plan: Blueprint) -> Specimen:
    """Raises InputError if there is no such model, or if it cannot take such images."""
    catalogue.source_of(plan.name)
    return _specimen(plan, MODELS.get(plan.name))


@functools.lru_cache(maxsize=64)
def _specimen(plan: Blueprint, plugin: Registered | None) -> Specimen:
    if names.is_resnet(plan.name):  # these take any size, and may be too large to build here
        with torch.device("meta"):
            return Specimen(catalogue.build(plan))
    try:
        with torch.random.fork_rng([]):
            model = catalogue.build(plan)
            before = torch.get_rng_state()
            _try(model, plan, torch.contiguous_format)
            random = not torch.equal(before, torch.get_rng_state())
            try:
                _try(model, plan, torch.channels_last)
            except RuntimeError:
                return Specimen(model.to("meta"), channels_last=False, random=random)
            return Specimen(model.to("meta"), random=random)
    except Exception as error:  # libraries refuse a size with many kinds
        if isinstance(error, InputError) or memory.ran_out(error):
            raise
        reason = locate(error, plugin.file) if plugin else describe(error)
        raise InputError(
            f"{plan.name} cannot take images of {plan.size[0]}×{plan.size[1]} pixels with {plan.channels} channels "
            f"({textwrap.shorten(reason, 300, placeholder=' ...')}). {_remedy(plan.name)}"
        ) from None


@torch.no_grad()
def _try(model: nn.Module, plan: Blueprint, layout: torch.memory_format) -> None:
    model.to(memory_format=layout)
    scores = model(torch.ones(2, plan.channels, *plan.size).contiguous(memory_format=layout))
    if not isinstance(scores, Tensor) or scores.shape != (2, plan.classes):
        got = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise InputError(
            f"{plan.name} gives {got} for 2 images, and must give scores of shape (2, {plan.classes}). "
            "Use a classifier that does."
        )


def _remedy(name: str) -> str:
    if found := catalogue.in_library(name):
        library, bare = found
        return (
            f"Set the image size to {library.usual_size(bare)}, which it was made for, and use colour or grey images."
        )
    if name == names.VIT:
        return "Set the image size to a multiple of 4, such as 32."
    return "Mend the model, or set the image size to what it was made for."


def contiguous_inputs(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The hook before the forward pass of a network that cannot be channels-last."""
    return tuple(x.contiguous() for x in inputs)
