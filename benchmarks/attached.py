"""A step with `attach` against the plain step, in an ordinary eager loop, as lines of JSON. It needs timm.

    python -m benchmarks.attached --device cuda

The loop is channels-last with fused AdamW, and on a GPU in bfloat16. The images are random and already on the device.
"""

import argparse
import functools
import json

import timm
import torch

import kernbench
from kernbench.hardware import runtime
from kernbench.timing.timer import Case, estimate, interleave, ratio


def set_up(model, x, method):
    """All cases share the model, which their rate of 0 leaves as it is."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)
    labels = torch.randint(1000, (len(x),), device=x.device)
    handle = method and kernbench.attach(model, optimizer, method, coefficient=lambda step: 1e-3 * on)

    def steps(count):
        nonlocal on
        on = True  # another case's backward pass must not start this one's penalty
        for _ in range(count):
            with torch.autocast(x.device.type, torch.bfloat16, x.is_cuda):
                loss = torch.nn.functional.cross_entropy(model(x), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        on = False

    on = False
    steps(5 if x.is_cuda else 1)
    if handle:
        assert handle.value is not None
    return functools.partial(steps, _IN_A_ROW[x.device.type])


_IN_A_ROW = {"cuda": 2, "cpu": 1}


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
        model = timm.create_model(name).to(device, memory_format=torch.channels_last)
        cases = {
            method: Case(functools.partial(set_up, model, x, method)) for method in ["", *given.methods.split(",")]
        }
        interleave(list(cases.values()), device, given.budget)
        plain = cases.pop("")
        row = {"model": name, "batch_size": len(x), "processor": runtime.processor(device)}
        row["plain_ms"] = estimate([time / _IN_A_ROW[device.type] for time in plain.milliseconds]).median
        print(
            json.dumps(row | {method: case.failure or ratio(case, plain) for method, case in cases.items()}), flush=True
        )


if __name__ == "__main__":
    main()
