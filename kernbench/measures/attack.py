"""Projected gradient descent within an L∞ ball of the pixels (Madry et al., 2018)."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from kernbench.measures.scoring import Batch, is_right

_TRAVEL = 2.5  # radii, over all steps: enough to cross the ball from any start


def withstands(model: nn.Module, batches: Iterable[Batch], epsilon: float, steps: int) -> Tensor:
    """For each image, whether it is classified rightly as it is, at a random start, and after every step."""
    random, found = np.random.RandomState(0), []
    for images, labels in batches:
        offsets = torch.from_numpy(random.uniform(-epsilon, epsilon, images.shape)).to(images)
        found.append(_attacked(model, images, labels, offsets, epsilon, steps))
    return torch.cat(found)


@torch.no_grad()
def _attacked(model: nn.Module, images: Tensor, labels: Tensor, offsets: Tensor, epsilon: float, steps: int) -> Tensor:
    """An image that is fooled takes no further step."""
    low, high = (images - epsilon).clamp(min=0), (images + epsilon).clamp(max=1)
    moved, right = (images + offsets).clamp(low, high), is_right(model(images), labels)
    for left in range(steps, -1, -1):
        if not len(rows := right.nonzero()[:, 0]):
            break
        with torch.set_grad_enabled(left > 0):
            current = moved[rows].requires_grad_()
            logits = model(current)
            loss = _odds_against(logits, labels[rows]).sum()
        right[rows] = is_right(logits, labels[rows])
        if left:
            (gradient,) = torch.autograd.grad(loss, current)
            moved[rows] = (current + _TRAVEL * epsilon / steps * gradient.sign()).clamp(low[rows], high[rows])
    return right.cpu()


def _odds_against(logits: Tensor, labels: Tensor) -> Tensor:
    """log((1 − p) / p). Its gradient has the direction of the log loss's, which rounds away where p is near 1."""
    own = labels[:, None]
    return logits.scatter(1, own, -math.inf).logsumexp(1) - logits.gather(1, own)[:, 0]
