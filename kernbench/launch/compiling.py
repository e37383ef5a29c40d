"""Whether a study's networks are compiled. All methods on one dataset and model get the same answer."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence

from kernbench.data import datasets
from kernbench.hardware.environment import is_compiled
from kernbench.launch.place import Place
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.names import slug

# Pixels that one process must train on: 500 epochs of CIFAR. At a second an epoch, a fifth of that is the
# minute or two that compiling takes. A larger network takes longer both to compile and to train.
_REPAYS = 500 * 50_000 * 32 * 32


def decide(jobs: Sequence[Job], place: Place, wish: bool | None) -> list[Job]:
    """Without a `wish`, a study goes on as it began. One that has not begun is compiled if it is long and on GPUs.

    On the CPU, compiling would make a run's rounding depend on the size of its study. A run on several devices is
    never compiled.
    """
    if place.devices_per_run > 1:
        return list(jobs)
    cells = defaultdict(list)
    for job in jobs:
        cells[job.dataset, job.settings.model].append(job)
    chosen = {cell: _by_default(alike, place) if wish is None else wish for cell, alike in cells.items()}
    return [dataclasses.replace(job, compiled=chosen[job.dataset, job.settings.model]) for job in jobs]


def _by_default(jobs: Sequence[Job], place: Place) -> bool:
    first, kinds = jobs[0], {device.partition(":")[0] for device in place.devices}
    folders = first.out.glob(f"{slug(first.settings.model)}-*/{store.RECORD}")
    for record in (store.read(path.parent) for path in sorted(folders)):
        alike = record and (record.settings.data, record.settings.model) == (first.settings.data, first.settings.model)
        if record and alike and record.environments and record.environments[-1]["device"] in kinds:
            return is_compiled(record.environments[-1])
    if kinds != {"cuda"}:
        return False
    data = datasets.load_planned(
        first.dataset, first.data_dir, first.layout, first.settings.image_size, first.settings.data
    )
    pixels = math.prod(data.train.images.shape[:3])
    processes = len(jobs) if place.resources else len(place.devices)
    return pixels * sum(job.settings.epochs * job.settings.train_fraction for job in jobs) >= _REPAYS * processes
