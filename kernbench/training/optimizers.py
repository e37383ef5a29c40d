"""Optimisers from torch.optim, set up so that a CUDA graph and a checkpoint can hold on to their state."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

MakeOptimizer = Callable[[nn.Module], Optimizer]


def sgd(momentum: float) -> MakeOptimizer:
    return lambda model: torch.optim.SGD(model.parameters(), lr=0, momentum=momentum, fused=True)


def create_state(optimizer: Optimizer) -> None:
    """Optimisers make their state in their first step. Take one that changes nothing, and do not count it.

    The rate and the weight decay must be 0.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.requires_grad:
                parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    for state in optimizer.state.values():
        if "step" in state:
            state["step"] *= 0


def state_of(optimizer: Optimizer, model: nn.Module) -> dict[str, Tensor]:
    """The tensors themselves, under the names that checkpoints give them, such as `momentum.fc.weight`."""
    return {
        f"{kind.removesuffix('_buffer')}.{name}": value
        for name, parameter in model.named_parameters()
        for kind, value in optimizer.state.get(parameter, {}).items()
        if isinstance(value, Tensor)
    }
