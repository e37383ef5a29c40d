"""Training from a store on disk: its memory, its start-up, and its speed against images that are in memory.

    python -m benchmarks.streaming [--images 35000] [--size 224] [--cap-gb 2] [--rounds 8] [--scratch FOLDER]

The images are tiny files of noise, which `image_size` enlarges, so the store is large and cheap to make. By default it
takes 5.3 GB under --scratch, which should be on a disk, and is deleted afterwards. The model is one strided
convolution, so reading counts for far more than with any real network. Linux only.

The cap is RLIMIT_DATA, which needs no privileges. It limits private memory, but not the file cache. So each store is
dropped from the cache before it is trained on, and the bytes that then come from the disk are counted. Those
include any libraries that the system has dropped meanwhile.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from benchmarks.photos import anonymous, seconds
from kernbench.data import datasets
from kernbench.data.augment import DeviceImages, channel_statistics
from kernbench.data.images import Split
from kernbench.data.streaming import StreamedImages
from kernbench.hardware import runtime
from kernbench.models import catalogue
from kernbench.models.blueprint import Blueprint
from kernbench.regularizers.methods import plugins
from kernbench.regularizers.treatment import Choice
from kernbench.runs import store
from kernbench.training import optimizers
from kernbench.training.step import Rates, Step

BATCH, CLASSES, AUGMENT, CPU = 64, 10, ["resized-crop", "flip"], torch.device("cpu")
PLUGIN = """
import kernbench
from torch import nn

@kernbench.register_model("speck")
def speck(channels, classes):
    body = [nn.Conv2d(channels, 8, 8, stride=8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*body, nn.Linear(8, classes))
"""


def make_suite(folder, count, size):
    """One image in twenty is for testing."""
    rng = np.random.default_rng(0)
    for number in range(count):
        place = folder / "images" / ("train" if number % 20 else "val") / str(number // 20 % CLASSES)
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(place / f"{number}.bmp")
    suite = {"dataset": "images", "image_size": size, "model": "speck", "epochs": 1, "batch_size": BATCH}
    (folder / "suite.yaml").write_text(json.dumps(suite | {"augment": AUGMENT, "methods": {"base": {}}}))
    (folder / "speck.py").write_text(PLUGIN)


def command(folder, cap, *more):
    """The seconds of `kernbench train`, its peak anonymous memory with any workers', and the MB that a disk gave it."""
    train = "-m kernbench train suite.yaml --plugin speck.py --device cpu --data-dir . --out runs"
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap))
    blocks, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock, time.perf_counter(), 0
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *train.split(), *more],
            cwd=folder,
            env=environment,
            preexec_fn=limit,
            stdout=log,
            stderr=log,
        )
    watched = psutil.Process(process.pid)
    while process.poll() is None:
        peak = max(peak, anonymous(watched))
        time.sleep(0.05)
    if process.returncode:
        sys.exit((folder / "log").read_text())
    blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - blocks
    return time.perf_counter() - start, peak, 512 * blocks / 1e6


def uncached(folder):
    """Drops the store from the file cache. Returns its MB."""
    paths = list(folder.glob("decoded/*/*/*"))
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return sum(path.stat().st_size for path in paths) / 1e6


def as_a_user(folder, count, size, cap):
    make_suite(folder, count, size)
    figures = {"decoding": command(folder, cap, "--dry-run")}
    stored = uncached(folder)
    figures["planning"] = command(folder, cap, "--dry-run")
    uncached(folder)
    figures["a run of one epoch"] = command(folder, cap)
    (record,) = store.scan([folder / "runs"]).values()
    assert record.state == "finished" and record.environments[0]["streamed"]
    print(f"{count:,} images, a store of {stored:,.0f} MB, not cached")
    for name, (took, peak, read) in figures.items():
        print(f"  {name}: {took:.1f} s, peak anonymous memory {peak:,.0f} MB, {read:,.0f} MB from disk")
    print(f"  its steps: {record.epochs[0]['seconds']:.1f} s")
    return {
        "planning's time": figures["planning"][0],
        "planning's memory": figures["planning"][1],
        "a run's memory": figures["a run of one epoch"][1],
    }


def loads(folders, size, rounds):
    """The two stores in turn, and the small one ten times in a row, so that a busy machine slows both alike."""
    runs = [next(iter(store.scan([folder / "runs"]).values())).settings for folder in folders]
    kinds = {
        "planning's load": [partial(datasets.load, str(each / "images"), each, image_size=size) for each in folders],
        "a run's load and statistics": [partial(open_for_run, *each) for each in zip(folders, runs, strict=True)],
    }
    for name, (small, large) in kinds.items():
        times = [(np.mean([seconds(small) for _ in range(10)]), seconds(large)) for _ in range(rounds)]
        few, many = np.median(times, 0)
        print(f"  {name}, cached and without imports: {few:.3f} s and {many:.3f} s, {many / few:.1f}×")


def open_for_run(folder, settings):
    data = datasets.load_planned(str(folder / "images"), folder, (), settings.image_size, settings.data)
    return channel_statistics(data.train.images), data.leaked


def against_resident(folder, size, rounds):
    """Epochs in turn, each kind first in every other round. The first round warms up, and fills the cache."""
    runtime.prepare(CPU, "fp32")
    plugins.load_file(folder / "speck.py")
    split = datasets.load(str(folder / "images"), folder, image_size=size).train
    given = channel_statistics(split.images), CPU, AUGMENT
    kinds = StreamedImages(split, *given), DeviceImages(Split(split.images[:], split.labels), *given)
    model = partial(catalogue.build, Blueprint.for_images("speck", split.images.shape, CLASSES))
    steps, times = [], ([], [])
    for images in kinds:
        torch.manual_seed(0)
        steps.append(Step(images, model, optimizers.sgd(0.9), Choice(), "fp32"))
        steps[-1].set_rates(Rates(0.01, 0, 0))
    for number in range(rounds + 1):
        for kind in (0, 1) if number % 2 else (1, 0):
            times[kind].append(seconds(partial(epoch, steps[kind], number)))
    torch.testing.assert_close(steps[0].state(), steps[1].state(), rtol=0, atol=0)
    streamed, resident = (np.array(each[1:]) for each in times)
    ratios = streamed / resident
    print(
        f"an epoch of {len(split.labels):,} images: {np.median(streamed):.2f} s from a cached store, "
        f"{np.median(resident):.2f} s resident, to the same weights\n"
        f"  median ratio of {rounds} rounds {np.median(ratios):.3f}, "
        f"from {ratios.min():.3f} to {ratios.max():.3f} (target: 1.05)"
    )


def epoch(step, seed):
    for batch in step.source.epoch(BATCH, torch.Generator().manual_seed(seed)):
        step(batch, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=35_000, help="in the large store; the small one has a tenth")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--cap-gb", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--scratch", type=Path)
    given = parser.parse_args()
    print(f"{runtime.processor(CPU)}, {torch.get_num_threads()} torch threads, RLIMIT_DATA of {given.cap_gb:g} GB")
    with tempfile.TemporaryDirectory(dir=given.scratch) as scratch:
        counts = {Path(scratch, "small").resolve(): given.images // 10, Path(scratch, "large").resolve(): given.images}
        small, large = (as_a_user(*each, given.size, int(given.cap_gb * 1e9)) for each in counts.items())
        print("at ten times the images: " + ", ".join(f"{name} {large[name] / small[name]:.2f}×" for name in small))
        loads(list(counts), given.size, given.rounds)
        against_resident(next(iter(counts)), given.size, given.rounds)


if __name__ == "__main__":
    main()
