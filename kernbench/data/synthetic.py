"""Seeded weights and images, for timings and checks."""

import numpy as np
import torch
from torch import Tensor

from kernbench.data.images import Split
from kernbench.data.shapes import Shape


def random_weight(shape: Shape, device: torch.device) -> Tensor:
    """The same on every call, with filter norms like those of a freshly initialised layer."""
    weight = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return weight.mul_((3 * weight[0].numel()) ** -0.5).to(device)


def random_images(count: int) -> Split:
    """Of CIFAR-100's size, with its number of classes."""
    rng = np.random.default_rng(0)
    return Split(rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8), rng.integers(100, size=count))
