"""Photos through kernbench's store against torchvision's ImageFolder loader, on the same cores and files.

    python -m benchmarks.photos [--folder CLASS_FOLDERS] [--images 1000] [--size 128] [--rounds 3]

Without a folder it makes JPEGs of about ImageNet's size from scikit-learn's two sample photographs. Both sides give
normalised batches with a resized crop and a flip, from files in the page cache. Imports are timed on neither side.
The loader is tried with several numbers of workers, which persist, and with both of torchvision's decoders, and its
best epoch counts. Memory is measured in a fresh process for the images and for ten times as many. From 4,000
images on it includes a worker process for each core. Linux only.
"""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import psutil
import torch
import torchvision
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2

from kernbench.data import datasets, draws
from kernbench.data.augment import channel_statistics
from kernbench.data.streaming import images_for
from kernbench.data.summary import summary
from kernbench.hardware import runtime

BATCH, CORES = 64, joblib.cpu_count()


def make_photos(folder, count):
    originals, rng = [Image.fromarray(each) for each in load_sample_images().images], np.random.default_rng(0)
    for number in range(count):
        left, top, right, bottom = rng.integers(60, size=4)
        size = rng.permutation([500, rng.integers(300, 450)]).tolist()
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        photo = originals[number // 10 % 2].resize(size, box=(left, top, 640 - right, 427 - bottom))
        photo.save(folder / str(number % 10) / f"{number}.jpg", quality=90)


def linked(folder, copy, times):
    for turn, (path, label) in itertools.product(range(times), torchvision.datasets.ImageFolder(folder).samples):
        (copy / str(label)).mkdir(parents=True, exist_ok=True)
        (copy / str(label) / f"{turn}-{Path(path).name}").symlink_to(Path(path).resolve())
    return copy


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def drain(batches):
    for _ in batches:
        pass


def loader_epochs(folder, size, rounds):
    """Seconds an image, by decoder and number of workers. The first epoch, which starts them, may be the best too."""
    steps = [v2.RandomResizedCrop(size, draws.AREAS), v2.RandomHorizontalFlip(), v2.ToImage()]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)])
    decoders = {
        "Pillow": torchvision.datasets.folder.pil_loader,
        "decode_image": partial(torchvision.io.decode_image, mode="RGB"),
    }
    found = {}
    for (name, decoder), workers in itertools.product(decoders.items(), (0, CORES, CORES + 1)):
        images = torchvision.datasets.ImageFolder(folder, transform, loader=decoder)
        loader = torch.utils.data.DataLoader(images, BATCH, True, num_workers=workers, persistent_workers=workers > 0)
        found[name, workers] = min(seconds(partial(drain, loader)) for _ in range(rounds)) / len(images)
    return found


def first_pass(folder, size):
    """Seconds to list, decode, write and sync all images, to open the store again, and for an epoch's image."""
    with tempfile.TemporaryDirectory() as cache:
        load = partial(datasets.load, str(folder), Path(cache), layout=("classes",), image_size=size)
        first, again, data = seconds(load), seconds(load), load()
        summary(data, "test")
        statistics = channel_statistics(data.train.images)
        images = images_for(data.train, statistics, torch.device("cpu"), ["resized-crop", "flip"])
        epochs = [seconds(lambda: drain(map(images.take, images.epoch(BATCH, torch.Generator())))) for _ in range(2)]
        return first, again, min(epochs) / len(images)


def anonymous(process):
    """In MB, with that of all its descendants."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        try:
            memory = each.memory_info()
        except psutil.NoSuchProcess:
            continue
        total += memory.rss - memory.shared
    return total / 1e6


def peak_memory(folder, size):
    """After imports, and the most during the first pass and an epoch."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(os.getpid).result())
        samples, running = [anonymous(process)], pool.submit(first_pass, folder, size)
        while not running.done():
            samples.append(anonymous(process))
            time.sleep(0.02)
        running.result()
    return samples[0], max(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    size = arguments.size
    runtime.prepare(torch.device("cpu"), "fp32")  # as training does, and for the loader too
    warnings.filterwarnings("ignore", "This DataLoader will create")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch, "photos")).resolve()
        if not arguments.folder:
            make_photos(folder, arguments.images)
        count = len(torchvision.datasets.ImageFolder(folder))
        print(f"{count:,} images at {size} pixels, {CORES} cores, {torch.get_num_threads()} torch threads")
        loaders = loader_epochs(folder, size, arguments.rounds)
        for (name, workers), each in loaders.items():
            print(f"ImageFolder, {name}, {workers} workers: {1 / each:,.0f} images/s")
        best, usual = min(loaders.values()), min(each for (name, _), each in loaders.items() if name == "Pillow")
        first, again, epoch = np.min([first_pass(folder, size) for _ in range(arguments.rounds)], 0)
        for name, each in (("first pass", first / count), ("later epochs", epoch)):
            print(f"{name}: {1 / each:,.0f} images/s, {usual / each:.2f}× Pillow's best, {best / each:.2f}× the best")
        print(f"opening the store again: {again * 1e3:,.0f} ms")
        for times in (1, 10):
            idle, peak = peak_memory(linked(folder, Path(scratch, f"times-{times}"), times), size)
            stored = times * count * size * size * 3 / 1e6
            print(f"{times * count:,} images, {stored:,.0f} MB: peak anonymous memory {peak:,.0f} MB, idle {idle:,.0f}")


if __name__ == "__main__":
    main()
