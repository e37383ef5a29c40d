"""torchvision's classifiers. A name may end in that of a set of weights, as in resnet50.imagenet1k_v1."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from kernbench.models.blueprint import Blueprint, Statistics

# These two have auxiliary classifiers, and their weights expect pixels from -1 to 1 whatever their transforms say.
_INCEPTIONS = ("googlenet", "inception_v3")


def names() -> list[str]:
    bare = models.list_models(models)
    return bare + [f"{name}.{each.name.lower()}" for name in bare for each in models.get_model_weights(name)]


def build(name: str, plan: Blueprint) -> nn.Module:
    name = name.partition(".")[0]
    options: dict[str, Any] = {"aux_logits": False, "init_weights": True} if name in _INCEPTIONS else {}
    if name.startswith("vit_"):
        options["image_size"] = plan.size[0]
    return models.get_model(name, num_classes=plan.classes, **options)


def has_weights(name: str) -> bool:
    return True


def weights(name: str, plan: Blueprint | None = None) -> dict[str, Tensor]:
    """As published, or with their position embeddings fitted to the plan's size."""
    model = models.get_model(name.partition(".")[0], weights=_chosen(name))
    if plan and isinstance(model, models.VisionTransformer):
        return interpolate_embeddings(plan.size[0], model.patch_size, model.state_dict())
    return model.state_dict()


def statistics(name: str) -> Statistics:
    if name.partition(".")[0] in _INCEPTIONS:
        return torch.full((3,), 127.5), torch.full((3,), 127.5)
    transforms = _chosen(name).transforms()
    return 255 * torch.tensor(transforms.mean), 255 * torch.tensor(transforms.std)


def usual_size(name: str) -> int:
    return _chosen(name).transforms().crop_size[0]


def _chosen(name: str) -> Any:
    bare, _, tag = name.partition(".")
    return models.get_model_weights(bare)[tag.upper() or "DEFAULT"]
