"""From a model's name to its network."""

import difflib
from types import ModuleType

from torch import nn

from kernbench.errors import InputError, unknown
from kernbench.models import from_timm, from_torchvision, resnets, vit
from kernbench.models.blueprint import Blueprint
from kernbench.models.registry import MODELS, Registered
from kernbench.regularizers.layers import select
from kernbench.regularizers.layers.network import Layer
from kernbench.regularizers.methods.registry import load_entry_points
from kernbench.runs import names

_LIBRARIES = dict(zip(names.LIBRARIES, (from_timm, from_torchvision), strict=True))


def build(plan: Blueprint) -> nn.Module:
    """With fresh weights, drawn from torch's global generator."""
    if names.is_resnet(plan.name):
        return resnets.build(plan.name, plan.channels, plan.classes)
    if plan.name == names.VIT:
        return vit.build(plan)
    if found := in_library(plan.name):
        library, name = found
        return library.build(name, plan)
    return _registered(plan.name).build(plan)


def covered_by_default(network: nn.Module, name: str) -> list[Layer]:
    """The same for all runs of a model, whatever their methods cover. A plug-in's model may have none."""
    try:
        return select(network, names.usual_layers(name))[0]
    except InputError:
        return []


def source_of(name: str) -> str | None:
    """The digest of a plug-in's source, and None for any other model. An unknown name is an error."""
    return None if names.is_built_in(name) or in_library(name) else _registered(name).digest


def in_library(name: str) -> tuple[ModuleType, str] | None:
    """The module that speaks for the model's library, and the library's own name for it."""
    prefix, slash, bare = name.partition("/")
    if not (slash and prefix in _LIBRARIES):
        return None
    known = {each.lower(): each for each in _LIBRARIES[prefix].names()}
    if bare not in known:
        nearest = " or ".join(f"{prefix}/{each}" for each in difflib.get_close_matches(bare, known))
        hint = f" Did you mean {nearest}?" if nearest else ""
        raise InputError(f"{prefix} has no classifier {bare!r}.{hint} Its list_models() gives the names.")
    return _LIBRARIES[prefix], known[bare]


def _registered(name: str) -> Registered:
    load_entry_points()
    if name in MODELS:
        return MODELS[name]
    if name in from_torchvision.names():
        raise InputError(f"unknown model {name!r}. Did you mean 'torchvision/{name}'?")
    raise InputError(
        unknown("model", name, [*names.RESNETS, "resnet56", "wrn-28-10", names.VIT, *MODELS])
        + " Any resnet of depth 6n+2, wrn-DEPTH-WIDTH, timm/NAME or torchvision/NAME works, and a --plugin's own."
    )
