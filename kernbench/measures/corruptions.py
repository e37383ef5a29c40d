"""A fixed set of corruptions, which is kernbench's own and not that of CIFAR-10-C.

Each takes images (N, C, H, W) from 0 to 1, a strength and a generator. They run on the CPU, and draw image by image,
so neither the device nor the size of a batch changes a pixel. Lengths are shares of the image's side.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.random import RandomState
from scipy import ndimage
from torch import Tensor

from kernbench.data.images import Split
from kernbench.measures.scoring import Batch, Count, batches, subset

SEVERITIES = 5
_TIE = 1e-9  # means often lie halfway between two levels, where a processor's rounding would decide


def _gaussian_noise(images: Tensor, deviation: float, random: RandomState) -> Tensor:
    return images + torch.from_numpy(random.normal(0, deviation, images.shape))


def _impulse_noise(images: Tensor, share: float, random: RandomState) -> Tensor:
    draws = torch.from_numpy(random.random_sample(images.shape))
    return images.masked_fill(draws < share / 2, 0).masked_fill(draws > 1 - share / 2, 1)


def _gaussian_blur(images: Tensor, deviation: float, random: RandomState) -> Tensor:
    deviations = (0, 0, *(deviation * side for side in images.shape[2:]))
    return torch.from_numpy(ndimage.gaussian_filter(images.numpy(), deviations, mode="nearest"))


def _motion_blur(images: Tensor, length: float, random: RandomState) -> Tensor:
    """The mean along a horizontal line, whose end pixels count in part."""
    half = (1 + length * images.shape[3]) / 2
    weights = np.clip(half + 0.5 - abs(np.arange(-math.ceil(half), math.ceil(half) + 1)), 0, 1)
    return torch.from_numpy(ndimage.correlate1d(images.numpy(), weights / weights.sum(), axis=3, mode="nearest"))


def _pixelate(images: Tensor, share: float, random: RandomState) -> Tensor:
    """The mean over each cell of a coarser grid."""
    means = []
    for side in images.shape[2:]:
        cells = (2 * torch.arange(side) + 1) * math.ceil(share * side) // (2 * side)
        together = (cells[:, None] == cells).to(images.dtype)
        means.append(together / together.sum(1))
    return means[0] @ images @ means[1]


def _brightness(images: Tensor, added: float, random: RandomState) -> Tensor:
    return images + added


def _contrast(images: Tensor, factor: float, random: RandomState) -> Tensor:
    return images.mean((2, 3), keepdim=True).lerp(images, factor)


def _occlusion(images: Tensor, share: float, random: RandomState) -> Tensor:
    """A grey patch anywhere within the image."""
    sides = np.array(images.shape[2:])
    height, width = patch = np.ceil(share * sides).astype(int)
    corners = (random.random_sample((len(images), 2)) * (sides - patch + 1)).astype(int)
    covered = images.clone()
    for image, (top, left) in zip(covered, corners, strict=True):
        image[:, top : top + height, left : left + width] = 0.5
    return covered


KINDS: dict[str, tuple[Callable[[Tensor, float, RandomState], Tensor], tuple[float, ...]]] = {
    "gaussian_noise": (_gaussian_noise, (0.02, 0.04, 0.06, 0.09, 0.12)),
    "impulse_noise": (_impulse_noise, (0.005, 0.01, 0.02, 0.04, 0.07)),
    "gaussian_blur": (_gaussian_blur, (0.015, 0.02, 0.025, 0.03, 0.04)),
    "motion_blur": (_motion_blur, (0.03, 0.06, 0.09, 0.12, 0.18)),
    "pixelate": (_pixelate, (0.85, 0.7, 0.6, 0.5, 0.35)),
    "brightness": (_brightness, (0.05, 0.1, 0.15, 0.2, 0.3)),
    "contrast": (_contrast, (0.85, 0.7, 0.55, 0.4, 0.25)),
    "occlusion": (_occlusion, (0.15, 0.2, 0.3, 0.4, 0.5)),
}


def at_severity(split: Split, count: Count, kind: int, severity: int) -> Split:
    """Its share of a kind's `count` images. Each kind and severity draws its own, so that together they see more."""
    return subset(split, count if count == "all" else math.ceil(count / SEVERITIES), kind, severity)


def corrupted(split: Split, kind: str, count: Count, device: torch.device) -> Iterator[Batch]:
    """At every severity, rounded to 8 bits as a stored image would be."""
    (corrupt, strengths), place = KINDS[kind], list(KINDS).index(kind)
    for severity, strength in enumerate(strengths):
        random = RandomState([1, place, severity])
        for images, labels in batches(at_severity(split, count, place, severity), torch.device("cpu")):
            exact = (255 * images).round().double() / 255
            levels = (255 * corrupt(exact, strength, random) + _TIE).round().clamp(0, 255)
            yield (levels.float() / 255).to(device), labels
