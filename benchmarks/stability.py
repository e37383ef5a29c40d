"""Whole runs of the README's loop with `attach` at its defaults, on real images, as lines of JSON. It needs timm.

    python -m benchmarks.stability cifar100.npz --device cuda --workers 8

Each method is paired by seed with the same loop without `attach`.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import timm
import torch
from torch.nn import functional

import kernbench
from kernbench.regularizers.methods.registry import penalties

OPTIMIZERS = {
    ("pretrained", "sgd"): functools.partial(torch.optim.SGD, lr=0.01, momentum=0.9),
    ("pretrained", "adamw"): functools.partial(torch.optim.AdamW, lr=1e-3),
    ("scratch", "sgd"): functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=5e-4),
    ("scratch", "adamw"): functools.partial(torch.optim.AdamW, lr=1e-3),
}


@functools.cache
def images(path, device):
    data = {name: torch.from_numpy(array).to(device) for name, array in np.load(path).items()}
    return [(data[f"x_{part}"].permute(0, 3, 1, 2), data[f"y_{part}"].long()) for part in ("train", "test")]


def run(given, start, kind, method, seed):
    (x, y), (x_test, y_test) = images(given.images, given.device)
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    source = {"pretrained_cfg_overlay": {"file": given.weights}} if given.weights else {}
    model = timm.create_model(given.model, start == "pretrained", num_classes=int(y.max()) + 1, **source)
    model.to(given.device, memory_format=torch.channels_last)
    optimizer = OPTIMIZERS[start, kind](model.parameters())
    handle = None if method == "none" else kernbench.attach(model, optimizer, method, strength=given.strength)

    def scores(pixels):
        return model(functional.interpolate((pixels / 255 - 0.45) / 0.225, given.size, mode="bilinear"))

    batches = [
        rows for _ in range(given.epochs) for rows in torch.randperm(len(y)).to(given.device).split(given.batch_size)
    ]
    batches = [rows for rows in batches if len(rows) == given.batch_size]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 3 * (1 - step / len(batches))))
    losses, values = [], []
    for step, rows in enumerate(batches):
        loss = functional.cross_entropy(scores(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
        if handle and (not any(values) or step == len(batches) - 1):
            values.append(handle.value)
    with torch.no_grad():
        model.eval()
        guesses = torch.cat([scores(pixels).argmax(1) for pixels in x_test.split(given.batch_size)])
    return {
        "top1": 100 * (guesses == y_test).float().mean().item(),
        "worst_loss": torch.stack(losses).max().item(),
        "coefficient": handle and handle.coefficient,
        "waited": len(values) - 2,
        "penalty": values[-2:],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", help="an .npz of RGB images")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--weights", help="its weights file, for a machine without a network")
    parser.add_argument("--methods", default=",".join(penalties()))
    parser.add_argument("--starts", default="pretrained,scratch")
    parser.add_argument("--strength", type=float, help="a tiny one shows what rounding alone does to a run")
    parser.add_argument("--device", default="cpu")
    for name, default in (("size", 64), ("batch-size", 128), ("epochs", 3), ("seeds", 3), ("workers", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    recipes = [recipe for recipe in OPTIMIZERS if recipe[0] in given.starts.split(",")]
    with ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn")) as pool:
        futures = {
            (*recipe, method): [pool.submit(run, given, *recipe, method, seed) for seed in range(given.seeds)]
            for method, recipe in itertools.product(["none", *given.methods.split(",")], recipes)
        }
        for (start, kind, method), some in futures.items():
            runs, plain = ([future.result() for future in each] for each in (some, futures[start, kind, "none"]))
            gain = statistics.mean(ours["top1"] - theirs["top1"] for ours, theirs in zip(runs, plain, strict=True))
            print(
                json.dumps({"start": start, "optimizer": kind, "method": method, "gain": gain, "runs": runs}),
                flush=True,
            )


if __name__ == "__main__":
    main()
