"""Every fast route's error and time on a device, as JSON.

python -m benchmarks.routes --device cuda
"""

import argparse
import dataclasses
import json

import torch

import kernbench
from kernbench.data.augment import DeviceImages, channel_statistics
from kernbench.data.synthetic import random_images
from kernbench.hardware import runtime
from kernbench.models import resnets
from kernbench.regularizers.backends import probes
from kernbench.regularizers.backends.choice import backend_on
from kernbench.regularizers.treatment import Choice
from kernbench.runs.names import AUGMENTATIONS
from kernbench.training import optimizers
from kernbench.training.step import Rates, Step
from kernbench.training.stepper import Stepper

METHODS = ("so", "mst", "eadc")  # one for each core


def verdicts(name, device, batch_size):
    for route in probes.ROUTES:
        yield None, probes.try_route(route, backend_on(device).with_every_route(), device)
    for method in METHODS:
        regularizer = kernbench.Regularizer(resnets.build(name, 3, 100).to(device), method)
        for _ in range(5):
            regularizer().backward()
        if regularizer.replayed.verdict:
            yield method, regularizer.replayed.verdict
    precision, split = runtime.precisions(device)[0], random_images(2 * batch_size)
    runtime.prepare(device, precision)
    images = DeviceImages(split, channel_statistics(split.images), device, AUGMENTATIONS)
    for method in METHODS:
        step = Step(images, lambda: resnets.build(name, 3, 100), optimizers.sgd(0.9), Choice(method), precision)
        stepper = Stepper(step, compile_network=True)
        stepper.prepare(Rates(0.01, 5e-4, 1e-3), images.epoch(batch_size, torch.Generator()))
        yield from ((method, verdict) for verdict in stepper.verdicts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch-size", type=int, default=256)
    given = parser.parse_args()
    found = verdicts(given.model, runtime.choose_device(given.device), given.batch_size)
    rows = [{"method": method, **dataclasses.asdict(verdict), "outcome": verdict.outcome} for method, verdict in found]
    print(json.dumps({"rows": rows}, indent=2))
