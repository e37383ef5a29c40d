"""Augmented batches from images that stay on the device as uint8."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernbench.data import draws, shares, transforms
from kernbench.data.images import Split, histograms
from kernbench.data.rows import Images, Rows, chunks
from kernbench.hardware.team import ALONE, Team


class Batch(NamedTuple):
    """Which images, and for each a row of draws, as `draws.columns` lays it out. In a team, its weight follows."""

    indices: Tensor
    draws: Tensor


def channel_statistics(images: Images) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation, exactly, from its histogram."""
    levels = torch.arange(256, dtype=torch.float64)
    counts = torch.as_tensor(sum(histograms(images)))
    shares = counts.double() / counts[0].sum().item()
    mean = shares @ levels
    deviation = (shares * (levels - mean[:, None]).square()).sum(1).sqrt()
    return mean.float(), deviation.where(deviation > 0, 1.0).float()


class DeviceImages:
    """`classes` is their number, which mixup and cutmix need. In a `team`, a batch is this process's share."""

    def __init__(
        self,
        split: Split,
        statistics: tuple[Tensor, Tensor],
        device: torch.device,
        augment: Sequence[str] = (),
        classes: int = 0,
        team: Team = ALONE,
    ) -> None:
        self.device, self.augment, self.classes, self.columns = device, augment, classes, draws.columns(augment)
        self.images, self.labels = self._place(split.images, device), torch.from_numpy(split.labels).to(device)
        if "mix" in self.columns and not classes:
            raise ValueError("mixup and cutmix need the number of classes")
        self.team, self.partners = team, int(team.size > 1 and "mix" in self.columns)
        self.shape = height, width, _ = split.images.shape[1:]
        mean, deviation = (value.to(device).repeat(width) for value in statistics)
        self.scale, self.offset = 1 / deviation, -mean / deviation  # a whole row long, which vectorises
        self.ys = torch.arange(height, device=device).sub((height - 1) / 2)[:, None]
        self.xs = torch.arange(width, device=device).sub((width - 1) / 2)

    def __len__(self) -> int:
        return len(self.labels)

    def epoch(self, batch_size: int, generator: torch.Generator) -> Sequence[Sequence[Tensor]]:
        """A shuffled pass, drawn on the CPU so that it is the same on every device."""
        order, sizes = torch.randperm(len(self), generator=generator), batch_sizes(len(self), batch_size)
        drawn = draws.draw(self.augment, sizes, self.shape[:2], generator)
        if self.team.size > 1:
            places, weights, sizes = shares.of_batches(sizes, self.team, self.partners)
            order, drawn = order[places], torch.cat([drawn[places], weights[:, None]], 1)
        return self._batches(order, drawn, sizes)

    def in_order(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """All images without augmentation, so many at a time: normalised inputs, and their labels."""
        for number, pixels in enumerate(self._in_order(size)):
            yield self.normalised(pixels), self.labels[number * size : (number + 1) * size]

    def take(self, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Normalised float32 inputs (B, C, H, W) in channels-last memory, and their labels.

        Under mixup or cutmix the labels are probabilities (B, classes).
        """
        pixels, labels, drawn = self._pixels(batch), self.labels[batch[0]], batch[-1]
        parts = {name: drawn[:, place] for name, place in self.columns.items()}
        flips: Tensor | int = 1
        if "rotate" in self.augment:
            pixels = transforms.rotated(pixels, parts["moves"], self.ys, self.xs)
        elif "resized-crop" in parts and "crop" not in self.augment:
            flips = parts["moves"][:, 2:3]  # which then cost nothing
        elif "crop" in self.augment or "flip" in self.augment:
            pixels = transforms.shifted(pixels, parts["moves"])
        if "resized-crop" in parts:
            pixels = transforms.resized(pixels, parts["resized-crop"], flips)
        x = self._scaled(pixels)
        if "cutout" in parts:
            x = transforms.cut_out(x, parts["cutout"])
        if "mix" in parts:
            x, labels = transforms.mixed(x, labels, parts["mix"], self.classes)
            x, labels = x[self.partners :], labels[self.partners :]
        return x.permute(0, 3, 1, 2), labels

    def weights(self, batch: Sequence[Tensor]) -> Tensor:
        """In a team: the weight in the whole batch's loss of each image that `take` gives."""
        return batch[-1][self.partners :, -1]

    def normalised(self, pixels: Tensor) -> Tensor:
        return self._scaled(pixels).permute(0, 3, 1, 2)

    def _place(self, images: Images, device: torch.device) -> Tensor | Rows[Tensor]:
        """The CPU reads them where they lie."""
        if device.type == "cpu":
            return Rows(_shared(images.source), _shared(images.rows)) if isinstance(images, Rows) else _shared(images)
        placed, start = torch.empty(images.shape, dtype=torch.uint8, device=device), 0
        for chunk in chunks(images):
            placed[start : start + len(chunk)] = _shared(chunk)
            start += len(chunk)
        return placed

    def _batches(self, order: Tensor, drawn: Tensor, sizes: list[int]) -> Sequence[Sequence[Tensor]]:
        return list(map(Batch, *(tensor.to(self.device).split(sizes) for tensor in (order, drawn))))

    def _pixels(self, batch: Sequence[Tensor]) -> Tensor:
        return self.images.index_select(0, batch[0])

    def _in_order(self, size: int) -> Iterator[Tensor]:
        return (self.images[start : start + size] for start in range(0, len(self), size))

    def _scaled(self, pixels: Tensor) -> Tensor:
        return torch.addcmul(self.offset, pixels.flatten(2).float(), self.scale).view(pixels.shape)


def _shared(array: np.ndarray) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # a store, which nothing writes to
        return torch.from_numpy(array)


def batch_sizes(count: int, batch_size: int) -> list[int]:
    """The last batch may be short. But a single image, which batch norm cannot take, joins the one before."""
    full, rest = divmod(count, batch_size)
    if (rest == 1 and full) or joins_remainder(count, batch_size):
        return [batch_size] * (full - 1) + [batch_size + rest]
    return [batch_size] * full + ([rest] if rest else [])


def joins_remainder(count: int, batch_size: int) -> bool:
    """So do several, if under a quarter of a batch: their noisy step would end each epoch, and cost points."""
    return count > batch_size and 1 < count % batch_size < batch_size / 4
