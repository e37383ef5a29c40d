"""From a suite to its jobs. Everything that can be wrong with the input is found here, before training."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from kernbench.data.augment import joins_remainder
from kernbench.data.builtin import MissingDownload
from kernbench.data.datasets import load
from kernbench.data.summary import summary
from kernbench.errors import InputError
from kernbench.launch.variants import blaming, method_of, settle, warnings
from kernbench.regularizers.layers import select
from kernbench.runs.job import Job
from kernbench.runs.settings import Settings
from kernbench.suite.expansion import Suite
from kernbench.training.models import build

NOT_DOWNLOADED = "not downloaded: "
log = logging.getLogger(__name__)


def plan(
    suite: Suite, out: Path, data_dir: Path, plugins: Sequence[Path], precisions: Sequence[str], download: bool
) -> list[Job]:
    """Seeds are outermost, so a study cut short has whole comparisons. `precisions[0]` is what auto means."""
    rows = [(variant.label, settle(suite, variant, precisions)) for variant in suite.variants]
    _check_layers(suite)
    with blaming(suite.where("dataset")):
        digests, counts, lines = _read(suite, data_dir, download)
    for line in [*lines, *warnings(suite)]:  # only now, as bad input gets one message and nothing else
        if line not in suite.logged:
            suite.logged.add(line)
            log.info("%s", line)
    paths = out.resolve(), data_dir.resolve(), tuple(path.resolve() for path in plugins)
    jobs = []
    for seed, dataset, model in itertools.product(suite.seeds, suite.datasets, suite.models):
        for order, (label, values) in enumerate(rows):
            joined = joins_remainder(counts.get((dataset, values["validation"]), 0), values["batch_size"])
            settings = Settings(digests[dataset], model, seed, **values, remainder_joined=joined)
            jobs.append(Job(label, order, dataset, settings, *paths, suite.layout))
    return jobs


def _read(
    suite: Suite, data_dir: Path, download: bool
) -> tuple[dict[str, str], dict[tuple[str, float], int], list[str]]:
    """Each dataset's digest, its number of training images at each share held out, and lines that say what was read."""
    digests, counts, lines = {}, {}, []
    for dataset in suite.datasets:
        try:
            data = load(dataset, data_dir, download, suite.layout)
        except MissingDownload:
            digests[dataset] = NOT_DOWNLOADED + dataset
            continue
        for share in sorted({variant.settings["validation"] for variant in suite.variants}):
            part = data.held_out(share)
            counts[dataset, share] = len(part.train.labels)
            lines += [f"{dataset}: {line}" for line in summary(part, "validation" if share else "test")]
        lines += [f"{dataset}: {note}" for note in data.notes]
        digests[dataset] = data.digest
    for first, second in itertools.combinations(digests, 2):
        if digests[first] == digests[second]:
            raise InputError(f"{first} and {second} hold the same data. Keep one.")
    return digests, counts, lines


def _check_layers(suite: Suite) -> None:
    for name in suite.models:
        with torch.device("meta"):
            model = build(name, channels=3, classes=10)
        for variant in suite.variants:
            method = method_of(suite, variant)
            if method.parts:
                with blaming(suite.where("methods", variant.entry)):
                    covered = select(model, variant.settings["layers"])[0]
                    method.resolve(variant.options, [layer.layout for layer in covered])
