"""Passing images through a network, a batch at a time, and what its outputs show."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kernbench.data.images import Split
from kernbench.data.rows import pick

BINS = 15
_PIXELS, _FEWEST, _MOST = 1 << 16, 16, 256  # of a batch on the CPU, whose activations should stay in its caches
_GPU_BATCHES = 4

Count = int | Literal["all"]
Batch = tuple[Tensor, Tensor]  # images (N, C, H, W) from 0 to 1, and their labels


class Scores(NamedTuple):
    """Of each image. One whose outputs are not finite counts as wrong."""

    right: Tensor
    confidence: Tensor
    loss: Tensor

    @property
    def top1(self) -> float:
        return percent(self.right)

    @property
    def log_loss(self) -> float:
        return self.loss.mean().item()

    @property
    def calibration_error(self) -> float:
        """In percent: Σ over the bins ((b − 1) / BINS, b / BINS] of |right − confidence| summed, over the count."""
        bins = torch.bucketize(self.confidence, torch.arange(1, BINS, dtype=torch.float64) / BINS)
        excess = torch.bincount(bins, self.confidence - self.right.double())
        return 100 * excess.abs().sum().item() / len(bins)


def percent(right: Tensor) -> float:
    return 100 * right.sum().item() / len(right)


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels) & logits.isfinite().all(1)


@torch.no_grad()
def score(model: nn.Module, batches: Iterable[Batch]) -> Scores:
    parts = []
    for images, labels in batches:
        logits, labels = model(images).cpu().double(), labels.cpu()
        losses = nn.functional.cross_entropy(logits, labels, reduction="none")
        parts.append((is_right(logits, labels), logits.softmax(1).amax(1), losses))
    return Scores(*map(torch.cat, zip(*parts, strict=True)))


def batches(split: Split, device: torch.device, size: int | None = None) -> Iterator[Batch]:
    """Only one batch is read at a time. A grey image stays grey: the model's normalisation repeats it if need be."""
    if size is None:
        _, height, width, _ = split.images.shape
        size = min(max(_PIXELS // (height * width), _FEWEST), _MOST) * (1 if device.type == "cpu" else _GPU_BATCHES)
    for start in range(0, len(split.labels), size):
        pixels, labels = (torch.tensor(array[start : start + size], device=device) for array in split)
        yield pixels.permute(0, 3, 1, 2) / 255, labels


def drawn(total: int, count: Count, *purpose: int) -> np.ndarray:
    """`count` of the numbers below `total`, in random order, from a stream that NumPy never changes."""
    return np.random.RandomState([0, *purpose]).permutation(total)[: None if count == "all" else count]


def subset(split: Split, count: Count, *purpose: int) -> Split:
    """The same images for every run. They keep their order, in which a disk reads them fastest."""
    return part(split, np.sort(drawn(len(split.labels), count, *purpose)))


def part(split: Split, rows: np.ndarray) -> Split:
    return Split(pick(split.images, rows), split.labels[rows])
