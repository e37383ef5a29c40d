"""Optimisers from torch.optim, set up so that a CUDA graph and a checkpoint can hold on to their state."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from kernbench.training.muon import MuonAndAdamW

MakeOptimizer = Callable[[nn.Module], Optimizer]
DECAYED = "decayed"  # false in a group of parameters that weight decay leaves alone


def named(name: str, momentum: float) -> MakeOptimizer:
    """`momentum` is also AdamW's first beta."""
    if name == "adamw":
        return lambda model: _adamw(model, momentum)
    if name == "muon":
        return lambda model: _muon(model, momentum)
    return sgd(momentum, nesterov=name == "nesterov" and momentum > 0)


def sgd(momentum: float, nesterov: bool = False) -> MakeOptimizer:
    return lambda model: torch.optim.SGD(model.parameters(), lr=0, momentum=momentum, nesterov=nesterov, fused=True)


def _adamw(model: nn.Module, momentum: float, without: Collection[Tensor] = frozenset()) -> Optimizer:
    decayed = set(_matrices(model))
    rest = [parameter for parameter in model.parameters() if parameter not in without]
    groups = [{"params": [p for p in rest if (p in decayed) == kind], DECAYED: kind} for kind in (True, False)]
    optimizer = torch.optim.AdamW(groups, lr=0, betas=(momentum, 0.999), fused=True, capturable=rest[0].is_cuda)
    optimizer._warned_capturable_if_run_uncaptured = True  # each graph is checked against an eager step
    return optimizer


def _muon(model: nn.Module, momentum: float) -> Optimizer:
    """Muon is meant for hidden layers, so the first and the last are AdamW's."""
    hidden = [kernel for kernel in _matrices(model)[1:-1] if kernel.requires_grad]
    rest = _adamw(model, momentum, without=set(hidden))
    return MuonAndAdamW(hidden, momentum, rest) if hidden else rest


def _matrices(model: nn.Module) -> list[Tensor]:
    """The parameters that are no bias, no norm's scale and no token or position, in the network's order."""
    exempt = model.no_weight_decay() if hasattr(model, "no_weight_decay") else ()  # type: ignore[operator]
    found: list[Tensor] = []
    for name, parameter in model.named_parameters():
        owner, _, last = name.rpartition(".")
        if name in exempt or "bias" in last or isinstance(model.get_submodule(owner), nn.LayerNorm | nn.RMSNorm):
            continue
        if parameter.ndim > 1 and 1 < len(parameter) < parameter.numel():
            found.append(parameter)
    return found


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
