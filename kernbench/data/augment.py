"""Batches from images that stay on the device as uint8: crop, flip and rotation in a single gather."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernbench.data.images import Split

PADDING = 4
DEGREES = 15


class Batch(NamedTuple):
    """Which images, and for each its draw: shift down, shift right, −1 to flip or else 1, angle in radians."""

    indices: Tensor
    draws: Tensor


def channel_statistics(images: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation, exactly, from its histogram."""
    levels = torch.arange(256, dtype=torch.float64)
    pixels = torch.from_numpy(images).flatten(0, 2)
    shares = torch.stack([channel.bincount(minlength=256) for channel in pixels.T]).double() / len(pixels)
    mean = shares @ levels
    deviation = (shares * (levels - mean[:, None]).square()).sum(1).sqrt()
    return mean.float(), deviation.where(deviation > 0, 1.0).float()


class DeviceImages:
    def __init__(
        self, split: Split, statistics: tuple[Tensor, Tensor], device: torch.device, augment: Sequence[str] = ()
    ) -> None:
        self.images, self.labels = (torch.from_numpy(array).to(device) for array in split)
        self.device, self.augment = device, augment
        _, height, width, _ = self.images.shape
        mean, deviation = (value.to(device).repeat(width) for value in statistics)
        self.scale, self.offset = 1 / deviation, -mean / deviation  # a whole row long, which vectorises
        self.ys = torch.arange(height, device=device).sub((height - 1) / 2)[:, None]
        self.xs = torch.arange(width, device=device).sub((width - 1) / 2)

    def __len__(self) -> int:
        return len(self.labels)

    def epoch(self, batch_size: int, generator: torch.Generator) -> list[Batch]:
        """A shuffled pass, drawn on the CPU so that it is the same on every device."""
        count = len(self)
        order = torch.randperm(count, generator=generator)
        # All are drawn, so that one augmentation's draws do not depend on which others are in use.
        shifts = torch.randint(-PADDING, PADDING + 1, (count, 2), generator=generator)
        flips = 1 - 2 * torch.randint(2, (count, 1), generator=generator)
        angles = (2 * torch.rand(count, 1, generator=generator) - 1) * math.radians(DEGREES)
        for name, drawn, neutral in (("crop", shifts, 0), ("flip", flips, 1), ("rotate", angles, 0)):
            if name not in self.augment:
                drawn.fill_(neutral)
        draws = torch.cat([shifts, flips, angles], 1)
        sizes = batch_sizes(count, batch_size)
        return list(map(Batch, *(tensor.to(self.device).split(sizes) for tensor in (order, draws))))

    def take(self, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Normalised float32 inputs (B, C, H, W) in channels-last memory, and their labels."""
        indices, draws = batch
        pixels = self._augmented(indices, draws) if self.augment else self.images[indices]
        return self.normalised(pixels), self.labels[indices]

    def normalised(self, pixels: Tensor) -> Tensor:
        return torch.addcmul(self.offset, pixels.flatten(2).float(), self.scale).view(pixels.shape).permute(0, 3, 1, 2)

    def _augmented(self, indices: Tensor, draws: Tensor) -> Tensor:
        """Follow each output pixel back through the rotation, the flip and the crop. Outside lies black."""
        _, height, width, channels = self.images.shape
        down, right, flip, angle = draws.T[:, :, None, None]
        cos, sin, middle = angle.cos(), angle.sin(), (width - 1) / 2
        y = ((height - 1) / 2 + cos * self.ys + sin * self.xs).round_()
        x = (middle + cos * self.xs - sin * self.ys).round_()
        outside = (y.clamp(0, height - 1) - y).abs_() + (x.clamp(0, width - 1) - x).abs_()
        y, x = y.add_(down), x.sub_(middle).mul_(flip).add_(right + middle)
        row, column = y.clamp(0, height - 1), x.clamp(0, width - 1)
        outside.add_(y.sub_(row).abs_()).add_(x.sub_(column).abs_())
        source = column.add_(row, alpha=width).masked_fill_(outside > 0, height * width).long().flatten(1)
        pixels = torch.nn.functional.pad(self.images[indices].flatten(1, 2), (0, 0, 0, 1))  # a black one
        return pixels.gather(1, source[:, :, None].expand(-1, -1, channels)).view(-1, height, width, channels)


def batch_sizes(count: int, batch_size: int) -> list[int]:
    """The last batch may be short. But a single image, which batch norm cannot take, joins the one before."""
    full, rest = divmod(count, batch_size)
    if (rest == 1 and full) or joins_remainder(count, batch_size):
        return [batch_size] * (full - 1) + [batch_size + rest]
    return [batch_size] * full + ([rest] if rest else [])


def joins_remainder(count: int, batch_size: int) -> bool:
    """So do several, if under a quarter of a batch: their noisy step would end each epoch, and cost points."""
    return count > batch_size and 1 < count % batch_size < batch_size / 4
