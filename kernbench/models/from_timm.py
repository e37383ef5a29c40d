"""timm's classifiers. A name may end in the tag of a set of weights, as in resnet18.a1_in1k."""

import importlib.util
from typing import Any

import torch
from torch import Tensor, nn

from kernbench.errors import InputError
from kernbench.models.blueprint import Blueprint, Statistics


def _timm() -> Any:
    if importlib.util.find_spec("timm") is None:
        raise InputError('models from timm need that package. In the checkout, run: pip install ".[timm]"')
    import timm

    return timm


def names() -> list[str]:
    return [*_timm().list_models(), *_timm().list_models(include_tags=True)]


def build(name: str, plan: Blueprint) -> nn.Module:
    return _timm().create_model(name, in_chans=plan.channels, num_classes=plan.classes, **_sized(name, plan))


def has_weights(name: str) -> bool:
    return _timm().is_model_pretrained(name) or _config(name).has_weights


def weights(name: str, plan: Blueprint | None = None) -> dict[str, Tensor]:
    """As published, or with their position embeddings fitted to the plan's size."""
    return _timm().create_model(name, pretrained=True, **(_sized(name, plan) if plan else {})).state_dict()


def statistics(name: str) -> Statistics:
    return 255 * torch.tensor(_config(name).mean), 255 * torch.tensor(_config(name).std)


def usual_size(name: str) -> int:
    return _config(name).input_size[-1]


def _config(name: str) -> Any:
    return _timm().get_pretrained_cfg(name) or _timm().models.PretrainedCfg()


def _sized(name: str, plan: Blueprint) -> dict[str, Any]:
    height, width = plan.size
    return {"img_size": height if height == width else plan.size} if _config(name).fixed_input_size else {}
