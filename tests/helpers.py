import time
from pathlib import Path

import numpy as np
import psutil
import safetensors.torch
import torch

from kernbench.data import augment, images
from kernbench.models import resnets
from kernbench.regularizers.treatment import Choice
from kernbench.runs import store
from kernbench.runs.record import Record
from kernbench.training import optimizers
from kernbench.training.step import Step

NAMES = ["so", "dso", "mc", "srip", "ocnn", "ph0", "mst", "eadk", "eadc", "mma", "mhe", "orthoreg"]
RIVALS = ["orthogonal-init", "spectral-norm", "weight-standardization", "oni", "svb"]
ON_DEVICE = [name for name in NAMES if name != "ph0"]
ENGINES = ["fast", "reference"]
VARIANTS = [(name, {}) for name in NAMES] + [
    ("so", {"side": "columns"}),
    ("so", {"squared": False}),
    ("so", {"side": "columns", "squared": False}),
    ("srip", {"iterations": 1}),
    ("srip", {"iterations": 12}),
    ("ocnn", {"squared": False}),
    ("mst", {"antipodal": False, "ratio": 1}),
    ("ph0", {"antipodal": False, "ratio": 1}),
    ("eadk", {"target_angle": 70}),
    ("eadk", {"target_angle": "auto"}),
    ("eadk", {"target_angle": 120, "antipodal": False}),
    ("eadk", {"target_angle": "auto", "antipodal": False}),
    ("eadc", {"target_angle": 80, "ratio": 1}),
    ("eadc", {"target_angle": "auto"}),
    ("mhe", {"power": 1}),
    ("orthoreg", {"sharpness": 2}),
]


def weight(*shape, seed=0, scale=0.7, dtype=torch.float32):
    """Random filters with norms near `scale`."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return (values * scale / values[0].numel() ** 0.5).to(dtype)


def arrays(train=48, test=16, classes=4, size=8, seed=0):
    """A small dataset in which brightness gives away the class."""
    rng, data = np.random.default_rng(seed), {}
    for part, count in (("train", train), ("test", test)):
        labels = np.arange(count) % classes
        noise = rng.integers(100, size=(count, size, size, 3))
        data |= {
            f"x_{part}": (noise + 150 // classes * labels[:, None, None, None]).astype(np.uint8),
            f"y_{part}": labels,
        }
    return data


def small_step(method="base", device="cpu", precision="fp32", optimizer=None, dropout=0, more_augment=(), **options):
    """A seeded resnet8 on `arrays`, with batches of 20, 20 and 8."""
    data = images.from_arrays(**arrays())
    statistics = augment.channel_statistics(data.train.images)
    names = ["crop", "flip", "rotate", *more_augment]
    pictures = augment.DeviceImages(data.train, statistics, torch.device(device), names, data.classes)
    torch.manual_seed(0)
    model, choice = resnets.build("resnet8", 3, data.classes), Choice(method, options=options)
    if dropout:
        model.relu = torch.nn.Sequential(model.relu, torch.nn.Dropout(dropout))
    step = Step(pictures, lambda: model, optimizer or optimizers.sgd(0.9), choice, precision)
    return step, pictures.epoch(20, torch.Generator().manual_seed(0))


def record(label="base", seed=0, top1=50.0, seconds=1.0, state="finished", threads=2, on=0, **settings):
    """A stored run of ten epochs, the first `on` of them penalised. `seconds` may be a list."""
    method = settings.get("method", label)
    plain = {"data": "d", "model": "resnet8", "seed": seed, "method": method, "options": {}, "plugin": None}
    plain |= {"engine": None, "layers": [], "coefficient": {"0": 0.0}, "epochs": 10, "batch_size": 64}
    plain |= {"lr": {"0": 0.1}, "momentum": 0.9, "weight_decay": {"0": 5e-4}, "augment": []}
    plain |= {"precision": "fp32", "validation": 0.0} | settings
    times = seconds if isinstance(seconds, list) else [seconds] * 10
    epochs = [
        {"top1": top1 - 9 * (i < 5), "top5": 90.0, "seconds": time, "coefficient": float(i < on)}
        for i, time in enumerate(times)
    ]
    environment = {
        "device": "cpu",
        "processor": "test",
        "threads": threads,
        "precision": plain["precision"],
        "versions": {},
    }
    run = {"format": 1, "label": label, "order": int(label != "base"), "dataset": "toy", "state": state, "error": None}
    return Record.from_json(run | {"settings": plain, "environments": [environment], "epochs": epochs}, label)


def stored(out="runs"):
    """Each run's folder and record, by label."""
    return {run.label: (folder, run) for folder, run in store.scan([Path(out)]).items()}


def weights_of(folder):
    return safetensors.torch.load_file(Path(folder, store.WEIGHTS))


# A plug-in with a small network that has dropout.
DROPPING = """
import kernbench, torch
from torch import nn

@kernbench.register_model("dropping")
def dropping(channels, classes):
    body = [nn.Conv2d(channels, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.3), nn.Conv2d(8, 8, 3)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes))
"""

# The same, with a checkpoint after every step and a penalty that stops the rank named in the file `hold`.
HELD = (
    DROPPING
    + """
import os, pathlib, time
from kernbench.training import checkpoint

hold, saves, save = pathlib.Path("hold"), [], checkpoint.Checkpoints.within_epoch
if torch.distributed.is_initialized():  # and so not in the tests' own process
    checkpoint.MOST_LOST_SECONDS = 0
    checkpoint.Checkpoints.within_epoch = lambda *arguments: saves.append(save(*arguments))

@kernbench.register("held")
def held(weight):
    if saves and hold.exists() and hold.read_text() == str(torch.distributed.get_rank()):
        if not pathlib.Path("go").exists():
            pathlib.Path("pid").write_text(str(os.getpid()))
            os.replace("pid", "holding")
        while not pathlib.Path("go").exists():
            time.sleep(0.05)
        time.sleep(0.5)
    return (weight * torch.randn_like(weight)).sum()
"""
)


def held_process():
    """The one that HELD stops next."""
    holding, deadline = Path("holding"), time.monotonic() + 240
    while not holding.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    process = psutil.Process(int(holding.read_text()))
    holding.unlink()
    return process
