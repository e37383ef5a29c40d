"""A `base` epoch against the usual loop: torchvision transforms, a DataLoader, the default memory format.

    python -m benchmarks.usual_loop --model resnet18 --images 2048

Each loop has its own process, so that neither gets the other's settings, and they take epochs in turn.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from PIL import Image
from torchvision import transforms

from kernbench.data.augment import DeviceImages, channel_statistics
from kernbench.data.synthetic import random_images
from kernbench.hardware import runtime
from kernbench.hardware.streams import synchronize
from kernbench.models import resnets
from kernbench.regularizers.treatment import Choice
from kernbench.training import optimizers
from kernbench.training.step import Rates, Step
from kernbench.training.stepper import Stepper

BATCH = 256
_epoch = None


class Pictures(torch.utils.data.Dataset):
    """As torchvision's CIFAR100 serves them."""

    def __init__(self, split):
        self.split = split
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.RandomRotation(15),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.25] * 3),
            ]
        )

    def __len__(self):
        return len(self.split.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.split.images[index])), self.split.labels[index]


def usual(model, split, device, workers):
    torch.backends.cudnn.benchmark = True
    extra = {"persistent_workers": True, "multiprocessing_context": "spawn"} if workers else {}
    loader = torch.utils.data.DataLoader(
        Pictures(split), BATCH, shuffle=True, num_workers=workers, pin_memory=device.type == "cuda", **extra
    )
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)

    def epoch():
        for x, y in loader:
            optimizer.zero_grad()
            x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    return epoch


def ours(model, split, device, workers):
    precision = runtime.precisions(device)[0]
    runtime.prepare(device, precision)
    images = DeviceImages(split, channel_statistics(split.images), device, ("crop", "flip", "rotate"))
    step = Step(images, lambda: model, optimizers.sgd(0.9), Choice(), precision)
    stepper, order = Stepper(step), torch.Generator()

    def epoch():
        batches = images.epoch(BATCH, order)
        stepper.prepare(Rates(0.01, 5e-4, 0), batches)
        for batch in batches:
            stepper(batch)

    return epoch


def _set_up(loop, model, count, device, workers):
    global _epoch
    _epoch = loop(resnets.build(model, 3, 100), random_images(count), device, workers)
    _seconds(device)


def _seconds(device):
    start = time.perf_counter()
    _epoch()
    synchronize(device)
    return time.perf_counter() - start


def measure(model, count, device, rounds, workers):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as first, ProcessPoolExecutor(1, context) as second:
        for pool, loop in ((first, usual), (second, ours)):
            pool.submit(_set_up, loop, model, count, device, workers).result()
        pairs = [[pool.submit(_seconds, device).result() for pool in (first, second)] for _ in range(rounds)]
    ratios = [a / b for a, b in pairs]
    return {
        "model": model,
        "images": count,
        "workers": workers,
        "usual_seconds": statistics.median(a for a, _ in pairs),
        "kernbench_seconds": statistics.median(b for _, b in pairs),
        "speedup": statistics.median(ratios),
        "speedup_range": [min(ratios), max(ratios)],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=min(4, os.cpu_count()))
    given = parser.parse_args()
    print(
        json.dumps(measure(given.model, given.images, runtime.choose_device(given.device), given.rounds, given.workers))
    )
