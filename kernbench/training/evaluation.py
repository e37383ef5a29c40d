"""Measures of a model on held-out images."""

import torch

from kernbench.data.augment import DeviceImages
from kernbench.training.step import Step, logits

_GPU_BATCHES = 4  # at once. No activation is kept, so they fit, and the launches then cost less than the work.


@torch.no_grad()
def accuracy(step: Step, images: DeviceImages, batch_size: int) -> tuple[float, float]:
    """Top-1 and top-5 in percent. An image whose outputs are not finite counts as wrong.

    In a team, `images` are this process's share, and all shares are scored with the leader's running statistics.
    """
    if step.device.type == "cuda":
        batch_size *= _GPU_BATCHES
    step.team.follow(step.model.buffers())
    step.model.eval()
    counts = torch.tensor([0, 0, len(images)], device=step.device)
    for x, labels in images.in_order(batch_size):
        scores = logits(step.model, step.precision, x)
        found = (scores.topk(min(5, scores.shape[1])).indices == labels[:, None]) & scores.isfinite().all(1, True)
        counts[:2] += torch.stack([found[:, 0].sum(), found.sum()])
    step.model.train()
    top1, top5, total = step.team.summed(counts).tolist()
    return 100 * top1 / total, 100 * top5 / total
