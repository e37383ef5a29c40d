"""Measures of a model on held-out images."""

import torch

from kernbench.data.augment import DeviceImages
from kernbench.training.step import Step, logits

_GPU_BATCHES = 4  # at once. No activation is kept, so they fit, and the launches then cost less than the work.


@torch.no_grad()
def accuracy(step: Step, images: DeviceImages, batch_size: int) -> tuple[float, float]:
    """Top-1 and top-5 in percent. An image whose outputs are not finite counts as wrong."""
    if step.device.type == "cuda":
        batch_size *= _GPU_BATCHES
    step.model.eval()
    hits = torch.zeros(2, dtype=torch.int64, device=step.device)
    for pixels, labels in zip(images.images.split(batch_size), images.labels.split(batch_size), strict=True):
        scores = logits(step.model, step.precision, images.normalised(pixels))
        found = (scores.topk(min(5, scores.shape[1])).indices == labels[:, None]) & scores.isfinite().all(1, True)
        hits += torch.stack([found[:, 0].sum(), found.sum()])
    step.model.train()
    top1, top5 = hits.tolist()
    return 100 * top1 / len(images), 100 * top5 / len(images)
