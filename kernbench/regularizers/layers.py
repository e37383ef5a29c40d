"""Which layers of a model a regularizer covers."""

import fnmatch
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from kernbench.errors import InputError, unknown
from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.names import KINDS

Selector = str | Iterable[str] | Callable[[str, nn.Module], bool]


class Layer(NamedTuple):
    name: str
    module: _ConvNd | nn.Linear
    layout: Layout


def select(model: nn.Module, selector: Selector) -> tuple[list[Layer], dict[str, str]]:
    """The covered layers, and by name the reason for skipping each other convolution or linear layer."""
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        (model,) = model.children()  # patterns match the names that the bare model has
    modules = {name: m for name, m in model.named_modules() if isinstance(m, _ConvNd | nn.Linear)}
    first = next((name for name, module in modules.items() if isinstance(module, _ConvNd)), None)
    refusal = _refusal(selector, list(modules), first)
    covered, skipped = [], {}
    seen: dict[Tensor, str] = {}
    for name, module in modules.items():
        weight = module.weight
        if isinstance(weight, nn.UninitializedParameter):
            raise InputError(f"the lazy layer {name!r} has no weight yet. Run the model once first.")
        reason = refusal(name, module)
        if not reason and not any(p.requires_grad for n, p in module.named_parameters() if n != "bias"):
            reason = "frozen"
        if not reason and weight in seen:
            reason = f"shares its weight with {seen[weight]}"
        if reason:
            skipped[name] = reason
        else:
            seen[weight] = name
            covered.append(Layer(name, module, _layout(module)))
    if not covered:
        reasons = "; ".join(f"{name or 'the model'}: {why}" for name, why in list(skipped.items())[:5])
        raise InputError(
            f"no layer is selected ({reasons or 'the model has no convolution or linear layer'}). "
            f"Set layers to other kinds ({', '.join(KINDS)}) or to a name pattern such as '*'."
        )
    return covered, skipped


def kind_of(module: nn.Module) -> str:
    if not isinstance(module, _ConvNd):
        return "linear"
    return "conv" if math.prod(module.kernel_size) > 1 else "pointwise"


def _refusal(selector: Selector, names: list[str], first: str | None) -> Callable[[str, nn.Module], str]:
    """A function that gives the reason why the selector leaves a layer out, or an empty string."""
    if callable(selector):
        return lambda name, module: "" if selector(name, module) else "refused by the predicate"
    entries = [selector] if isinstance(selector, str) else list(selector)
    patterns = [entry for entry in entries if entry not in KINDS]
    for pattern in patterns:
        if not any(fnmatch.fnmatchcase(name, pattern) for name in names):
            raise InputError(f"layers: {unknown('kind', pattern, KINDS)} As a pattern, it matches no layer's name.")

    def refusal(name: str, module: nn.Module) -> str:
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
            return ""
        if kind_of(module) not in entries:
            return f"{kind_of(module)}, not selected"
        return "the network's first convolution" if name == first else ""

    return refusal


def _layout(module: _ConvNd | nn.Linear) -> Layout:
    """A transposed convolution counts as the convolution that it is the adjoint of, which has its weight."""
    if isinstance(module, nn.Linear):
        return Layout((1, 1), (1, 1), 1)
    return Layout(tuple(module.stride), tuple(module.dilation), module.groups)
