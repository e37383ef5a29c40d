"""A small vision transformer for small images."""

from torch import nn
from torchvision.models import VisionTransformer

from kernbench.models.blueprint import Blueprint

_PATCH, _WIDTH = 4, 192


def build(plan: Blueprint) -> nn.Module:
    """ViT-Ti's 12 blocks of width 192, on patches of 4×4, which makes 64 of a 32×32 image."""
    model = VisionTransformer(
        image_size=plan.size[0],
        patch_size=_PATCH,
        num_layers=12,
        num_heads=3,
        hidden_dim=_WIDTH,
        mlp_dim=4 * _WIDTH,
        dropout=0.1,
        num_classes=plan.classes,
    )
    model.conv_proj = nn.Conv2d(plan.channels, _WIDTH, _PATCH, _PATCH)  # torchvision's takes only three channels
    return model
