"""Silencing the filters of smallest L1 norm in each layer (Li et al., 2017), without retraining."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import update_bn

from kernbench.measures.scoring import Batch
from kernbench.regularizers.layers.network import Layer

_NORMS = (_BatchNorm, nn.GroupNorm)


def weakest(weight: Tensor, share: float) -> Tensor:
    """The nearest number to that share of the filters, but never all. Of equals, the first go."""
    norms = weight.detach().cpu().double().flatten(1).abs().sum(1)
    return norms.argsort(stable=True)[: min(round(share * len(norms)), len(norms) - 1)].to(weight.device)


@contextlib.contextmanager
def pruned(model: nn.Module, layers: Sequence[Layer], share: float, example: Tensor) -> Iterator[None]:
    """Within it, those filters' channels are 0, also after any normalisation that takes them straight from the layer.

    `example` is a batch of images, which shows what follows what. Afterwards the model is as it was.
    """
    saved = {name: value.clone() for name, value in model.state_dict().items()}
    followers = _followers(model, layers, example)
    with contextlib.ExitStack() as undo:
        undo.callback(model.load_state_dict, saved)
        for layer in layers:
            filters = weakest(layer.weight, share)
            _zero(layer, filters)
            axis = -1 if layer.kind == "linear" else 1
            outputs = [(norm, 1) for norm in followers.get(layer.module, ())]
            if not isinstance(layer.module, nn.MultiheadAttention):
                outputs.append((layer.module, axis))  # for a weight that is computed, and so cannot be written to
            for module, along in outputs:
                undo.enter_context(module.register_forward_hook(functools.partial(_silenced, along, filters)))
        yield


def reestimate(model: nn.Module, batches: Iterable[Batch]) -> None:
    """Replace batch norm's statistics by their means over the batches. Dropout stays off."""
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
    update_bn(batches, _Through(model, norms))


class _Through(nn.Module):
    """Runs the model, but has only its norms as parts, so that only they are switched to training and back."""

    def __init__(self, model: nn.Module, norms: Sequence[nn.Module]) -> None:
        super().__init__()
        self.norms, self.forward = nn.ModuleList(norms), model.__call__
        self.eval()


@torch.no_grad()
def _zero(layer: Layer, filters: Tensor) -> None:
    """Attention uses its projections' weights without calling them, so no hook would reach those."""
    layer.weight[filters] = 0
    if isinstance(layer.module, nn.MultiheadAttention):
        if layer.module.in_proj_bias is not None:
            layer.module.in_proj_bias.chunk(3)["qkv".index(layer.name[-1])][filters] = 0
    elif layer.module.bias is not None:
        layer.module.bias[filters] = 0


def _silenced(axis: int, filters: Tensor, module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    return output.index_fill_(axis, filters, 0)


@torch.no_grad()
def _followers(model: nn.Module, layers: Sequence[Layer], example: Tensor) -> dict[nn.Module, set[nn.Module]]:
    """The norms that are given each layer's output. Its version tells if, say, a shortcut was added in place first."""
    made: dict[Tensor, tuple[nn.Module, int]] = {}
    found: dict[nn.Module, set[nn.Module]] = {}

    def after_layer(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            made[output] = module, output._version

    def before_norm(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        for given in inputs[:1]:
            if given in made and made[given][1] == given._version:
                found.setdefault(made[given][0], set()).add(norm)

    with contextlib.ExitStack() as undo:
        for layer in layers:
            undo.enter_context(layer.module.register_forward_hook(after_layer))
        for module in model.modules():
            if isinstance(module, _NORMS):
                undo.enter_context(module.register_forward_pre_hook(before_norm))
        model(example)
    return found
