"""A whole run's wall time against the sum of its epochs, on random images of CIFAR-100's size, as JSON.

    python -m benchmarks.whole_run --device cuda --compile

A short run is timed. Its set-up and its end are counted once, and the rest is scaled to 200 epochs. The run
is the second of its process, as all but one in a study are.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from kernbench.data import datasets
from kernbench.data.synthetic import random_images
from kernbench.hardware import runtime
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.names import AUGMENTATIONS
from kernbench.runs.settings import Settings
from kernbench.training.run import train

EPOCHS, FULL_LENGTH = 6, 200


def measure(folder, model, images, device, compiled):
    path, (x, y) = folder / "random.npz", random_images(images)
    np.savez(path, x_train=x, y_train=y, x_test=x[: images // 5], y_test=y[: images // 5])
    recipe = {"batch_size": 256, "lr": {0: 0.01}, "momentum": 0.9, "weight_decay": {0: 5e-4}, "validation": 0.0}
    recipe |= {"augment": list(AUGMENTATIONS), "precision": runtime.precisions(runtime.choose_device(device))[0]}
    method = {"method": "base", "options": {}, "plugin": None, "engine": None, "layers": [], "coefficient": {0: 0.0}}
    walls = []
    for epochs in (1, EPOCHS):
        settings = Settings(datasets.load(str(path), folder).digest, model, 0, epochs=epochs, **recipe, **method)
        job = Job("base", 0, str(path), settings, folder, folder, (), compiled=compiled)
        job.folder.mkdir()
        ends, start = {}, time.perf_counter()
        train(job, device, lambda done, ends=ends: ends.update({done: time.perf_counter()}))
        walls.append(time.perf_counter() - start)
    record = store.read(job.folder)
    epoch = statistics.median(each["seconds"] for each in record.epochs)
    lap = (ends[EPOCHS] - ends[2]) / (EPOCHS - 2)  # an epoch with its evaluation and its share of checkpoints
    once = walls[1] - EPOCHS * lap
    return {
        "epoch_seconds": epoch,
        "lap_seconds": lap,
        "once_a_run_seconds": once,
        "first_run_seconds": walls[0],
        "wall_over_epochs_at_200": (once + FULL_LENGTH * lap) / (FULL_LENGTH * epoch),
        "environment": record.environments[-1],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch), given.model, given.images, given.device, given.compile)))
