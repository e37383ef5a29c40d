"""Taking steps that leave no trace, to see what they would do."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from kernbench.training.step import Step


@contextlib.contextmanager
def undone(step: Step) -> Iterator[dict[str, Tensor]]:
    """Put the training state, the rates and the generators back afterwards. Yields the state as it was."""
    rates, regularizer = step.rates, step.regularizer
    draws = regularizer.generator.get_state() if regularizer else None
    before = {name: tensor.clone() for name, tensor in step.state().items()}
    try:
        with torch.random.fork_rng([step.device] if step.device.type == "cuda" else []):
            yield before
    finally:
        step.load(before)
        step.set_rates(rates)
        if regularizer and draws is not None:
            regularizer.generator.set_state(draws)


def change(step: Step, action: Callable[[], None]) -> dict[str, Tensor]:
    """What the action would add to the loss, the penalty, and each part of the state."""
    with undone(step) as before:
        action()
        changes = {name: (tensor.float() - before[name].float()).flatten() for name, tensor in step.state().items()}
    loss, penalty = changes.pop("totals")
    weights = {f"model.{name}" for name, _ in step.model.named_parameters()}
    parts: dict[str, list[Tensor]] = {}
    for name, difference in changes.items():
        owner, *_, last = name.split(".")
        if name in weights:
            kind = "update"
        elif owner == "model":  # a buffer, such as running_mean
            kind = last
        else:  # of the optimiser, such as momentum
            kind = owner
        parts.setdefault(kind, []).append(difference)
    return {"loss": loss, "penalty": penalty} | {kind: torch.cat(part) for kind, part in parts.items()}
