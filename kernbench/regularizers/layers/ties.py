"""Keeping DistributedDataParallel from writing off a layer that only the penalty uses.

With `find_unused_parameters` it takes whatever the model's output does not lead to as finished, and fails when a
gradient arrives there after all. So the output is tied to the penalised parameters, by an edge that carries nothing.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils import _pytree

from kernbench.hardware import ranks
from kernbench.regularizers.layers.network import Layer, bare


def tie_output(model: nn.Module, layers: Sequence[Layer], owner: object) -> None:
    """For as long as `owner` lives. A bare model in a distributed job may be inside such a wrapper, or soon be."""
    if not ranks.distributed():
        return
    wrappers = [module for module in model.modules() if isinstance(module, DistributedDataParallel)]
    if all(map(_searches, wrappers)):
        hook = bare(model).register_forward_hook(functools.partial(_tied, layers))
        weakref.finalize(owner, hook.remove)


def _searches(wrapper: DistributedDataParallel | None) -> bool:
    return wrapper is not None and wrapper.find_unused_parameters and not wrapper.static_graph


def _tied(layers: Sequence[Layer], model: nn.Module, inputs: object, output: Any) -> Any:
    if not (torch.is_grad_enabled() and _searches(DistributedDataParallel._active_ddp_module)):
        return None
    return torch.compiler.disable(_tie_first)(output, layers)  # a compiler would drop an edge that carries nothing


def _tie_first(output: Any, layers: Sequence[Layer]) -> Any:
    leaves, structure = _pytree.tree_flatten(output)
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor) and leaf.requires_grad:
            leaves[i] = _Tie.apply(leaf, *(source for layer in layers for source in layer.sources))
            return _pytree.tree_unflatten(leaves, structure)
    return None


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, *parameters: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return output.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        return gradient, *(None for _ in ctx.needs_input_grad[1:])
