"""`Regularizer` on torchvision's models: its time, and that of a plain step on 16 images of 224 × 224.

python -m benchmarks.own_models
"""

import argparse

import torch
import torchvision

import kernbench
from kernbench.hardware.runtime import choose_device
from kernbench.regularizers.methods.registry import penalties
from kernbench.timing.timer import Case, estimate, interleave


def measure(name, device):
    model = torchvision.models.get_model(name).to(device)
    images = torch.randn(16, 3, 224, 224, device=device)

    def case(value):
        def step():
            model.zero_grad()
            value().backward()

        return Case(lambda: step)

    cases = {"network": case(lambda: model(images).sum())}
    cases |= {method: case(kernbench.Regularizer(model, method)) for method in penalties() if method != "ph0"}
    interleave(list(cases.values()), device, budget=5)
    return {label: each.failure or round(estimate(each.milliseconds).median, 1) for label, each in cases.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["mobilenet_v3_small", "resnext50_32x4d", "convnext_tiny"])
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    for each in given.models:
        print(each, "ms:", measure(each, choose_device(given.device)), flush=True)
