"""From a suite to its jobs. Everything that can be wrong with the input is found here, before training."""

import contextlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernbench.errors import InputError, unknown
from kernbench.runs.settings import Job, Settings
from kernbench.suite import schema
from kernbench.suite.expansion import FALLBACK_COEFFICIENT, Suite, Variant, published_coefficient

NOT_DOWNLOADED = "not downloaded: "
log = logging.getLogger(__name__)


def plan(
    suite: Suite, out: Path, data_dir: Path, plugins: Sequence[Path], precisions: Sequence[str], download: bool
) -> list[Job]:
    """Seeds are outermost, so a study cut short has whole comparisons. `precisions[0]` is what auto means."""
    from kernbench.data.datasets import MissingDownload, load

    methods = [_method_settings(suite, variant, precisions) for variant in suite.variants]
    _check_layers(suite)
    digests = {}
    for dataset in suite.datasets:
        with _blaming(suite.where("dataset")):
            try:
                data = load(dataset, data_dir, download)
            except MissingDownload:
                digests[dataset] = NOT_DOWNLOADED + dataset
                continue
            for share in {variant.settings["validation"] for variant in suite.variants}:
                data.held_out(share)
            digests[dataset] = data.digest
    rows = list(enumerate(zip(suite.variants, methods, strict=True)))
    paths = out.resolve(), data_dir.resolve(), tuple(path.resolve() for path in plugins)
    jobs = [
        Job(variant.label, order, dataset, Settings(digests[dataset], model, seed, **settings), *paths)
        for seed, dataset, model in itertools.product(suite.seeds, suite.datasets, suite.models)
        for order, (variant, settings) in rows
    ]
    for first, second in itertools.combinations(digests, 2):
        if digests[first] == digests[second]:
            raise InputError(f"{suite.where('dataset')}: {first} and {second} hold the same data. Keep one.")
    return jobs


@contextlib.contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _method_settings(suite: Suite, variant: Variant, precisions: Sequence[str]) -> dict[str, Any]:
    from kernbench.regularizers.methods import registry

    key = ("methods", variant.entry)
    if variant.method != "base" and variant.method not in registry.everything():
        problem = unknown("method", variant.method, ["base", *registry.METHODS])
        raise InputError(f"{suite.where(*key)}: {problem} A label of your own needs `method:` beside it.")
    method = registry.METHODS.get(variant.method)
    known = method.options if method else {}
    for name, value in variant.options.items():
        with _blaming(suite.where(*key, name)):
            if name not in known:
                choices = [*known, *schema.Entry.model_fields]
                raise InputError(f"{variant.method} has no such option: {unknown('key', name, choices)}")
            known[name].check(value)
    with _blaming(suite.where(*key)):
        resolved = method.resolve(variant.options) if method else {}
    # A plug-in's other defaults need not fit in JSON, and its source already stands for them.
    options = {k: v for k, v in resolved.items() if k in variant.options or isinstance(v, int | float | str)}
    precision = precisions[0] if variant.settings["precision"] == "auto" else variant.settings["precision"]
    if precision not in precisions:
        raise InputError(f"{suite.where('precision')}: this device has no {precision}. Use {' or '.join(precisions)}.")
    written = ("coefficient",) in suite.origins or any((*key, k) in suite.origins for k in ("coefficient", "sweep"))
    if not written and published_coefficient(variant.method) is None:
        log.warning(
            "%s: no coefficient is given or published, so it starts from %g. `kernbench tune` searches for one.",
            variant.label,
            FALLBACK_COEFFICIENT,
        )
    plugin = method.fingerprint if method else None
    return variant.settings | {"method": variant.method, "options": options, "plugin": plugin, "precision": precision}


def _check_layers(suite: Suite) -> None:
    import torch

    from kernbench.regularizers.api import Regularizer
    from kernbench.training.models import build

    for name in suite.models:
        with torch.device("meta"):
            model = build(name, channels=3, classes=10)
        for variant in suite.variants:
            if variant.method != "base":
                with _blaming(suite.where("methods", variant.entry)):
                    Regularizer(model, variant.method, layers=variant.settings["layers"], **variant.options)
