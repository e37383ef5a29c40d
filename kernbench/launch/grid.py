"""From a suite to its jobs. Everything that can be wrong with the input is found here, before training."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernbench.data import shares
from kernbench.data.augment import joins_remainder
from kernbench.data.builtin import MissingDownload
from kernbench.data.datasets import load
from kernbench.data.summary import summary
from kernbench.errors import InputError, blaming
from kernbench.launch.variants import method_of, settle, warnings
from kernbench.models import catalogue, pretrained
from kernbench.models.blueprint import Blueprint
from kernbench.models.specimen import specimen
from kernbench.regularizers.hooks import Hooks
from kernbench.regularizers.layers import select
from kernbench.regularizers.treatment import Choice
from kernbench.runs.job import Job
from kernbench.runs.settings import Settings
from kernbench.suite.expansion import Suite

NOT_DOWNLOADED = "not downloaded: "
log = logging.getLogger(__name__)


class _Facts(NamedTuple):
    """Of a dataset. `counts` has the number of training images at each share held out and share kept."""

    digest: str
    shape: tuple[int, ...]
    classes: int
    counts: dict[tuple[float, float], int]
    lines: list[str]


def plan(
    suite: Suite,
    out: Path,
    data_dir: Path,
    plugins: Sequence[Path],
    precisions: Sequence[str],
    download: bool,
    devices_per_run: int = 1,
) -> list[Job]:
    """Seeds are outermost, so a study cut short has whole comparisons. `precisions[0]` is what auto means."""
    rows = {model: [settle(suite, each, model, precisions) for each in suite.variants] for model in suite.models}
    _require_shares(suite, devices_per_run)
    with blaming(suite.where("model")):
        sources = {model: catalogue.source_of(model) for model in suite.models}
    with blaming(suite.where("dataset")):
        facts = {dataset: _read(suite, dataset, data_dir, download) for dataset in suite.datasets}
        for first, second in itertools.combinations(facts, 2):
            if facts[first].digest == facts[second].digest:
                raise InputError(f"{first} and {second} hold the same data. Keep one.")
    cells = itertools.product(suite.datasets, suite.models)
    weights = {(dataset, model): _check_network(suite, facts[dataset], model, rows[model]) for dataset, model in cells}
    lines = [f"{dataset}: {line}" for dataset in facts for line in facts[dataset].lines]
    for line in [*lines, *warnings(suite)]:  # only now, as bad input gets one message and nothing else
        if line not in suite.logged:
            suite.logged.add(line)
            log.info("%s", line)
    paths = out.resolve(), data_dir.resolve(), tuple(path.resolve() for path in plugins)
    jobs = []
    for seed, dataset, model in itertools.product(suite.seeds, suite.datasets, suite.models):
        data = facts[dataset]
        cell: dict[str, Any] = {"model_source": sources[model], "pretrained": weights[dataset, model]}
        cell |= {"image_size": suite.image_size, "devices_per_run": devices_per_run}
        for order, (variant, values) in enumerate(zip(suite.variants, rows[model], strict=True)):
            count = data.counts.get((values["validation"], values["train_fraction"]), 0)
            joined = joins_remainder(count, values["batch_size"])
            settings = Settings(data.digest, model, seed, **values, **cell, remainder_joined=joined)
            jobs.append(Job(variant.label, order, dataset, settings, *paths, suite.layout, pretrained=suite.pretrained))
    return jobs


def _require_shares(suite: Suite, devices: int) -> None:
    for variant in suite.variants:
        if (size := variant.settings["batch_size"]) < shares.LEAST * devices:
            key = ("methods", variant.entry, "batch_size") if "batch_size" in variant.written else ("batch_size",)
            raise InputError(
                f"{suite.where(*key)}: {size} images are too few to share among {devices} devices. "
                f"Give at least {shares.LEAST * devices}, or lower --devices-per-run."
            )


def _read(suite: Suite, dataset: str, data_dir: Path, download: bool) -> _Facts:
    try:
        data = load(dataset, data_dir, download, suite.layout, suite.image_size)
    except MissingDownload:
        side = suite.image_size or 32
        return _Facts(NOT_DOWNLOADED + dataset, (0, side, side, 3), 10, {}, [])
    counts, lines = {}, []
    for share in sorted({variant.settings["validation"] for variant in suite.variants}):
        part = data.held_out(share)
        lines += summary(part, "validation" if share else "test")
        for fraction in sorted({variant.settings["train_fraction"] for variant in suite.variants}):
            counts[share, fraction] = len(part.with_train_fraction(fraction, seed=0).train.labels)  # as for any seed
            if fraction < 1:
                lines.append(f"train_fraction {fraction:g} keeps {counts[share, fraction]:,} training images")
    return _Facts(data.digest, data.train.images.shape, data.classes, counts, [*lines, *data.notes])


def _check_network(suite: Suite, data: _Facts, model: str, rows: Sequence[dict[str, Any]]) -> str | None:
    """Against the images, each method and any pretrained weights. Returns the digest of those."""
    blueprint = Blueprint.for_images(model, data.shape, data.classes)
    with blaming(suite.where("model")):
        network = specimen(blueprint).model
    for variant, values in zip(suite.variants, rows, strict=True):
        method = method_of(suite, variant)
        if method.parts:
            with blaming(suite.where("methods", variant.entry)):
                Hooks(network, method, select(network, values["layers"])[0], variant.options)
                if method.penalty:  # which refuses layers that it can do nothing on
                    Choice(method.name, "fast", values["layers"], variant.options, values["normalize"]).regularizer(
                        network
                    )
    with blaming(suite.where("pretrained")):
        return pretrained.load(blueprint, suite.pretrained).digest if suite.pretrained else None
