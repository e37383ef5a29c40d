"""Reading the weight that a layer computes with, under any of torch's wrappers, without changing the layer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from kernbench.regularizers.precision import full_precision

_ALIGNED = 0.9  # a round of power iteration leaves u parallel to Wv


def current(module: nn.Module, name: str) -> Tensor:
    """A hook refreshes its attribute only in the forward pass, so the weight is rebuilt from the hook's parts."""
    if (parameter := module._parameters.get(name)) is not None:
        return parameter
    if parametrize.is_parametrized(module, name):
        return _in_eval_mode(_chain(module, name))
    hook = _hook(module, name)
    if isinstance(hook, WeightNorm):
        return torch._weight_norm(current(module, f"{name}_v"), current(module, f"{name}_g"), hook.dim)
    if isinstance(hook, SpectralNorm):
        return _spectral_norm(module, hook)
    if hook is not None:
        original = current(module, f"{name}_orig")
        return original * getattr(module, f"{name}_mask").to(original.dtype)
    return getattr(module, name)


def sources(module: nn.Module, name: str) -> list[Tensor]:
    """The parameters that the weight is made from, frozen or not."""
    if (parameter := module._parameters.get(name)) is not None:
        return [parameter]
    if parametrize.is_parametrized(module, name):
        return list(_chain(module, name).parameters())
    hook = _hook(module, name)
    if isinstance(hook, WeightNorm):
        return sources(module, f"{name}_g") + sources(module, f"{name}_v")
    if hook is not None:
        return sources(module, f"{name}_orig")
    if name in module._buffers:
        return []
    return [parameter for key, parameter in module.named_parameters() if not key.endswith("bias")]


def may_be_stale(module: nn.Module, name: str) -> bool:
    """Whether the weight is a bare attribute, which code that we cannot follow makes from parameters."""
    return name in vars(module) and _hook(module, name) is None and bool(sources(module, name))


def gathered(weight: Any) -> Tensor:
    """A sharded weight made whole. Every rank must ask at once."""
    return weight if type(weight) is nn.Parameter or not hasattr(weight, "full_tensor") else weight.full_tensor()


def _chain(module: Any, name: str) -> nn.Module:
    return module.parametrizations[name]


def _in_eval_mode(chain: nn.Module) -> Tensor:
    """In training mode, spectral norm would take a step of its power iteration."""
    training = [part for part in chain.modules() if part.training]
    for part in training:
        part.training = False
    try:
        return chain()
    finally:
        for part in training:
            part.training = True


def _hook(module: nn.Module, name: str) -> object:
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, (WeightNorm, SpectralNorm)) and hook.name == name:
            return hook
        if isinstance(hook, prune.BasePruningMethod) and hook._tensor_name == name:
            return hook
    return None


def _spectral_norm(module: nn.Module, hook: SpectralNorm) -> Tensor:
    """Until the first forward pass u and v are random, and would give any σ. They are then iterated, on copies."""
    weight = current(module, f"{hook.name}_orig")
    matrix = hook.reshape_weight_to_matrix(weight)
    u, v = getattr(module, f"{hook.name}_u"), getattr(module, f"{hook.name}_v")
    with torch.no_grad(), full_precision(weight):
        image, next_u, next_v = torch.mv(matrix, v), u, v
        for _ in range(hook.n_power_iterations if module.training else 0):
            next_v = nn.functional.normalize(torch.mv(matrix.T, next_u), dim=0, eps=hook.eps)
            next_u = nn.functional.normalize(torch.mv(matrix, next_v), dim=0, eps=hook.eps)
        settled = torch.dot(u, image) > _ALIGNED * torch.linalg.vector_norm(image)
    return weight / (u.where(settled, next_u)[:, None] * matrix * v.where(settled, next_v)).sum()
