"""`so` against its two matrix products a layer, as bare `torch.mm` calls with nothing around them.

python -m benchmarks.bare_products --model resnet18
"""

import argparse

import torch

import kernbench
from kernbench.hardware.runtime import choose_device
from kernbench.models import resnets
from kernbench.timing.timer import Case, estimate, interleave, ratio

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    device = choose_device(given.device)
    regularizer = kernbench.Regularizer(resnets.build(given.model, 3, 100).to(device), "so")
    weights = [layer.module.weight for layer in regularizer.layers]
    matrices = [weight.detach().flatten(1) for weight in weights]
    ours = Case(lambda: lambda: torch.autograd.grad(regularizer(), weights))
    bare = Case(lambda: lambda: [torch.mm(torch.mm(k, k.T), k) for k in matrices])
    interleave([ours, bare], device, budget=10)
    print(
        "so {:.3g} ms, bare products {:.3g} ms".format(*(estimate(case.milliseconds).median for case in (ours, bare)))
    )
    print("so takes {:.2f} of their time (95% interval {:.2f} to {:.2f})".format(*ratio(ours, bare)))
