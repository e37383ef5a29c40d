"""A step with `attach` against the plain step, in an ordinary eager loop, as lines of JSON. It needs timm.

    python -m benchmarks.attached --device cuda

The loop is channels-last with fused AdamW, and on a GPU in bfloat16. The images are random and already on the device.
On the CPU all of the penalty runs inside `optimizer.step()`, so each round times one network pass for all methods.
"""

import argparse
import functools
import json

import timm
import torch

import kernbench
from kernbench.hardware import runtime
from kernbench.timing.timer import Case, estimate, interleave, ratio

GPU_STEPS = 2  # in a sample, so that the host can run ahead
SETTLING = 3  # samples before the timing, by when the penalty has its graph


def network(model, x):
    model.zero_grad()
    with torch.autocast(x.device.type, torch.bfloat16, x.is_cuda):
        loss = torch.nn.functional.cross_entropy(model(x), torch.arange(len(x), device=x.device) % 1000)
    loss.backward()


def set_up(model, x, method):
    """All cases share the model, which their rate of 0 leaves as it is."""
    optimizer, on = torch.optim.AdamW(model.parameters(), lr=0, fused=True), True
    if method != "base":
        kernbench.attach(model, optimizer, method, coefficient=lambda step: 1e-6 * on)
    if not x.is_cuda:
        optimizer.step()
        return optimizer.step

    def steps():
        nonlocal on
        on = True
        for _ in range(GPU_STEPS):
            network(model, x)
            optimizer.step()
        on = False  # or another case's backward pass would start this one's penalty

    for _ in range(SETTLING):
        steps()
    return steps


def measure(name, x, methods, budget):
    model = timm.create_model(name).to(x.device, memory_format=torch.channels_last)
    network(model, x)
    cases = {method: Case(functools.partial(set_up, model, x, method)) for method in ["base", *methods]}
    shared = [] if x.is_cuda else [Case(lambda: functools.partial(network, model, x))]
    interleave([*cases.values(), *shared], x.device, budget)
    for case in cases.values():
        if x.is_cuda:
            case.milliseconds = [time / GPU_STEPS for time in case.milliseconds]
        else:
            case.milliseconds = [
                own + rest for own, rest in zip(case.milliseconds, shared[0].milliseconds, strict=False)
            ]
    plain = cases.pop("base")
    row = {"model": name, "batch_size": len(x), "processor": runtime.processor(x.device)}
    row["plain_ms"] = estimate(plain.milliseconds).median
    return row | {method: case.failure or ratio(case, plain) for method, case in cases.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", default="vit_small_patch16_224,convnext_tiny,mobilenetv2_100")
    parser.add_argument("--methods", default="so,dso,mc,srip,ocnn,mst,eadk,eadc,mma,mhe")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--budget", type=float, default=10, help="seconds for each model")
    given = parser.parse_args()
    device = runtime.choose_device(given.device)
    runtime.prepare(device, runtime.precisions(device)[0])
    x = torch.randn(given.batch_size, 3, 224, 224, device=device).contiguous(memory_format=torch.channels_last)
    for name in given.models.split(","):
        print(json.dumps(measure(name, x, given.methods.split(","), given.budget)), flush=True)


if __name__ == "__main__":
    main()
