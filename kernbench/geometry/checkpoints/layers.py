"""Which entries of a state dict make up which layer."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from torch import Tensor

from kernbench.geometry.checkpoints.nests import State
from kernbench.geometry.checkpoints.pickles import StandIn
from kernbench.geometry.checkpoints.wrappers import NotRebuilt, effective

# A weight's own name, as torch's layers spell it, and then the name of one of its parts, such as _mask.
_WEIGHT = r"weight_[ih][hr](?:_l\d+)?(?:_reverse)?|\w*?weights?\d*"
_ENTRY = re.compile(rf"(?P<weight>(?:.*\.)?(?:{_WEIGHT}))(?P<part>_\w+|\..+|)", re.DOTALL)
_PARAMETRIZED = re.compile(r"(?P<module>.*\.|)parametrizations\.(?P<name>\w+)\.(?P<part>.+)", re.DOTALL)
_CONTAINERS = re.compile(r"^(module\.|_orig_mod\.)+")  # DataParallel and torch.compile
_PACKED = "_packed_params._packed_params"  # a quantised linear layer's weight and bias


class Layers(NamedTuple):
    """`lost` has the reason for each layer that cannot be rebuilt. `others` are the matrices that are no layer's."""

    weights: dict[str, Tensor]
    lost: dict[str, str]
    others: list[str]

    @property
    def losses(self) -> list[str]:
        return [f"{name} is left out: {reason}." for name, reason in self.lost.items()]


def layers_of(state: State) -> Layers:
    found = Layers({}, {}, [])
    parts: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in state.items():
        if key.endswith(_PACKED) and isinstance(value, tuple) and value:
            key, value = key.removesuffix(_PACKED) + "weight", value[0]
        if owner := _owner(key):
            parts[owner[0]][owner[1]] = value
        elif _is_matrix(value) or (isinstance(value, StandIn) and "." in key):  # or a module's opaque state
            found.others.append(key)
    for weight, its in parts.items():
        if not _is_layer(weight, its):
            found.others.extend(weight + part for part, value in its.items() if _is_matrix(value))
            continue
        name = layer_name(weight)
        if name in found.weights or name in found.lost:
            name = weight
        try:
            found.weights[name] = effective(its)
        except NotRebuilt as reason:
            found.lost[name] = str(reason)
    return found


def layer_name(key: str) -> str:
    return _CONTAINERS.sub("", key).removesuffix(".weight")


def _owner(key: str) -> tuple[str, str] | None:
    """The weight that an entry belongs to, and which part of it the entry is: "" for the weight itself."""
    if match := _PARAMETRIZED.fullmatch(key):
        return (match["module"] + match["name"], match["part"]) if re.fullmatch(_WEIGHT, match["name"]) else None
    match = _ENTRY.fullmatch(key)
    return (match["weight"], match["part"]) if match else None


def _is_matrix(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_nested and 2 <= value.ndim <= 5 and value.numel() > 0


def _is_layer(weight: str, parts: dict[str, Any]) -> bool:
    """Not a normalisation's vector, nor an optimiser's state that is filed under a weight's name."""
    if isinstance(parts.get(""), StandIn):
        return weight.endswith(".weight")
    if "" in parts:
        return _is_matrix(parts[""])
    return any(_is_matrix(value) for part, value in parts.items() if not part.startswith("."))
