"""The global generators, which dropout, drop-path and plug-ins draw from: seeded, saved and kept apart."""

import contextlib
import dataclasses
import functools
import json
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernbench.regularizers.api import Regularizer


def seed_all(seed: int) -> None:
    for start in (torch.manual_seed, np.random.seed, random.seed):
        start(seed)


def saved(regularizer: Regularizer | None, device: torch.device) -> dict[str, Tensor]:
    """Their states and that of the penalty's own generator, as a checkpoint holds them."""
    others = json.dumps([np.random.get_state(), random.getstate()], default=np.ndarray.tolist)
    states = {"generator.cpu": torch.get_rng_state(), "generator.others": torch.tensor([*others.encode()]).byte()}
    if device.type != "cpu":
        states[f"generator.{device.type}"] = torch.get_device_module(device).get_rng_state(device)
    if regularizer:
        states["generator.penalty"] = regularizer.generator.get_state()
    return states


def restore(states: dict[str, Tensor], regularizer: Regularizer | None, device: torch.device) -> None:
    """They may have been saved on another kind of device."""
    torch.set_rng_state(states["generator.cpu"])
    of_numpy, (version, words, spare) = json.loads(states["generator.others"].numpy().tobytes())
    np.random.set_state(tuple(of_numpy))
    random.setstate((version, tuple(words), spare))
    if device.type != "cpu" and f"generator.{device.type}" in states:
        torch.get_device_module(device).set_rng_state(states[f"generator.{device.type}"], device)
    if regularizer:
        regularizer.generator.set_state(states["generator.penalty"])


def of_rank(rank: int, device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Within it, each process of a team draws its own numbers from torch. Outside it, all go on drawing the same."""
    return _seeded(_seed_from(torch.default_generator) + rank, device)


def _seed_from(generator: torch.Generator) -> int:
    return int(torch.randint(1 << 62, (), generator=generator))


@contextlib.contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def keep_apart(regularizer: Regularizer, device: torch.device) -> None:
    """If the penalty draws from torch's global generators, it gets them seeded from its own, and gives them back.

    So every method drops the same units. No CUDA graph can hold that. A penalty that takes `noise` needs none of it.
    """
    formula, devices = regularizer.penalty.formula, [device] if device.type == "cuda" else []

    def states() -> Tensor:
        return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, devices)])

    @functools.wraps(formula)
    def apart(*arguments: Any, **options: Any) -> Tensor:
        with _seeded(_seed_from(regularizer.generator), device):
            return formula(*arguments, **options)

    before = states()
    regularizer()
    if not torch.equal(before, states()):
        regularizer.penalty = dataclasses.replace(regularizer.penalty, formula=apart, on_host=True)
