"""What a network is made of: its convolutions and linear maps, and its other matrices."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from kernbench.errors import InputError
from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.layers import weights

_LINEAR = Layout((1, 1), (1, 1), 1)
_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_OUTPUT_NAME = re.compile(r"(.*[._])?(head|head_dist|classifier|logits)")


@dataclass(eq=False)
class Layer:
    """Its weight is the module's `attribute`, or one `third` of that, or its transpose.

    `shape` is the weight's as it is penalised, with the filters on the first axis.
    """

    name: str
    module: Any
    layout: Layout
    shape: tuple[int, ...]
    attribute: str = "weight"
    third: int | None = None
    transposed: bool = False

    @property
    def weight(self) -> Tensor:
        return read([self])[0]

    @property
    def kind(self) -> str:
        if not isinstance(self.module, _ConvNd):
            return "linear"
        return "conv" if math.prod(self.shape[2:]) > 1 else "pointwise"

    @property
    def sources(self) -> list[Tensor]:
        return weights.sources(self.module, self.attribute)

    @property
    def device(self) -> torch.device:
        return (self.sources or [self.weight])[0].device

    @property
    def frozen(self) -> bool:
        """`functional_call` puts plain tensors in the parameters' place, and those count whether or not they train."""
        for source in self.sources:  # noqa: SIM110, as a generator would double the cost of each call's check
            if source.requires_grad or not isinstance(source, nn.Parameter):
                return False
        return True


def read(layers: Sequence[Layer]) -> list[Tensor]:
    """Each layer's weight as it is now. Attention's three layers share one reading."""
    found: list[Tensor] = []
    thirds: Sequence[Tensor] = ()
    for i, layer in enumerate(layers):
        if layer.third is None:
            weight = weights.gathered(weights.current(layer.module, layer.attribute))
            found.append(weight.T if layer.transposed else weight)
            continue
        if i == 0 or layers[i - 1].module is not layer.module:
            thirds = weights.gathered(weights.current(layer.module, layer.attribute)).chunk(3)
        found.append(thirds[layer.third])
    return found


def bare(model: nn.Module) -> nn.Module:
    """Without the wrappers that would lead every name."""
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}.")
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        (model,) = model.children()
    return model


def layers_of(model: nn.Module) -> list[Layer]:
    """In the order in which the model registers them."""
    return [layer for name, module in model.named_modules() for layer in _layers(name, module)]


def other_matrices(model: nn.Module, layers: Sequence[Layer]) -> Iterator[tuple[str, Tensor, str]]:
    """The name, the tensor and a description of each parameter of two or more axes that is not a layer's own."""
    owned = {(owner, source) for layer in layers for owner in layer.module.modules() for source in layer.sources}
    for prefix, module in model.named_modules():
        for name, parameter in module.named_parameters(prefix, recurse=False, remove_duplicate=False):
            if not nn.parameter.is_lazy(parameter) and parameter.ndim > 1 and (module, parameter) not in owned:
                what = (
                    "an embedding" if isinstance(module, _EMBEDDINGS) else "no convolution's or linear layer's weight"
                )
                yield name.removesuffix(".weight"), parameter, what


def outputs(model: nn.Module, layers: Sequence[Layer]) -> list[Layer]:
    """The layers that give the network's answer, as far as that shows without running it.

    They are those tied to an embedding, those named as a head, and the last, unless it ends one of several like blocks.
    """
    tables = {table for module in model.modules() if isinstance(module, _EMBEDDINGS) for table in module.parameters()}
    found = [layer for layer in layers if _OUTPUT_NAME.fullmatch(layer.name) or tables.intersection(layer.sources)]
    for last in layers[-1:]:
        if not any(_place_in_block(layer) == _place_in_block(last) for layer in layers[:-1]):
            found.append(last)
    return found


def _place_in_block(layer: Layer) -> tuple[str, tuple[int, ...]]:
    return re.sub(r"\d+\.", ".", layer.name, count=1), layer.shape


def _layers(name: str, module: nn.Module) -> list[Layer]:
    if isinstance(module, _ConvNd):  # a transposed one counts as its adjoint, which has the same weight
        layout = Layout(tuple(module.stride), tuple(module.dilation), module.groups)
        return [Layer(name, module, layout, _shape(name, module, "weight"))]
    if isinstance(module, nn.Linear):
        return [Layer(name, module, _LINEAR, _shape(name, module, "weight"))]
    if isinstance(module, nn.MultiheadAttention):
        return [_projection(name, module, third) for third in range(3)]
    if any(kind.__name__ == "Conv1D" for kind in type(module).__mro__) and hasattr(module, "nf"):  # Hugging Face's
        return [Layer(name, module, _LINEAR, _shape(name, module, "weight")[::-1], transposed=True)]
    return []


def _projection(name: str, module: nn.MultiheadAttention, third: int) -> Layer:
    letter = "qkv"[third]
    name = f"{name}.{letter}" if name else letter
    if module._qkv_same_embed_dim:
        return Layer(name, module, _LINEAR, (module.embed_dim, module.embed_dim), "in_proj_weight", third)
    attribute = f"{letter}_proj_weight"
    return Layer(name, module, _LINEAR, _shape(name, module, attribute), attribute)


@torch.no_grad()
def _shape(name: str, module: nn.Module, attribute: str) -> tuple[int, ...]:
    weight = weights.current(module, attribute)
    if nn.parameter.is_lazy(weight):
        raise InputError(f"the lazy layer {name!r} has no weight yet. Run the model once first.")
    return tuple(weight.shape)
