"""The same search for every method: a grid of scales, scored on data held out of the training set."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import TypedDict

import yaml

from kernbench.analysis.groups import group
from kernbench.launch.variants import idle_settings, method_of
from kernbench.runs import store
from kernbench.runs.names import DATASETS
from kernbench.runs.record import Record
from kernbench.runs.settings import WRITTEN
from kernbench.suite.expansion import Suite, Variant


class Trial(TypedDict):
    method: str
    setting: str
    scale: float
    runs: int
    diverged: int
    validation_top1: float | None
    best: bool
    on_edge: bool


def scales(low: float, high: float, count: int) -> list[float]:
    """Evenly spaced on a logarithmic axis."""
    return [float(f"{low * (high / low) ** (i / (count - 1)):.6g}") for i in range(count)]


def tuned_setting(suite: Suite, variant: Variant) -> str:
    return "coefficient" if method_of(suite, variant).penalty else "weight_decay"


def _scaled(suite: Suite, variant: Variant, scale: float) -> Variant:
    key = tuned_setting(suite, variant)
    schedule = {start: float(f"{value * scale:.6g}") for start, value in variant.settings[key].items()}
    return dataclasses.replace(variant, settings=variant.settings | {key: schedule})


def _trial_label(variant: Variant, scale: float) -> str:
    return f"{variant.label} x{scale:g}"


def trials(suite: Suite, grid: Sequence[float], validation: float) -> Suite:
    suite.check_size(len(suite.variants) * len(grid))
    variants = []
    for variant in suite.variants:
        for scale in grid:
            settings = _scaled(suite, variant, scale).settings | {"validation": validation}
            variants.append(dataclasses.replace(variant, label=_trial_label(variant, scale), settings=settings))
    return dataclasses.replace(suite, variants=variants)


def score(suite: Suite, grid: Sequence[float], records: Iterable[Record]) -> list[Trial]:
    """A row for each trial, with its mean over datasets, models and seeds. One that ever diverged cannot win."""
    found: dict[str, list[float]] = {}
    for cell in group(records):
        found.setdefault(cell.label, []).extend(cell.accuracy("top1").values())
    expected = len(suite.datasets) * len(suite.models) * len(suite.seeds)
    rows: list[Trial] = []
    for variant in suite.variants:
        results = {scale: found.get(_trial_label(variant, scale), []) for scale in grid}
        means = {scale: fmean(values) for scale, values in results.items() if len(values) == expected}
        middle = (len(grid) - 1) / 2  # ties go to the scale nearest the middle of the range
        best = max(means, key=lambda scale: (means[scale], -abs(grid.index(scale) - middle)), default=None)
        rows += [
            {
                "method": variant.label,
                "setting": tuned_setting(suite, variant),
                "scale": scale,
                "runs": len(results[scale]),
                "diverged": expected - len(results[scale]),
                "validation_top1": means.get(scale),
                "best": scale == best,
                "on_edge": scale == best and scale in (grid[0], grid[-1]),
            }
            for scale in grid
        ]
    return rows


def write_suite(suite: Suite, best: dict[str, float], folder: Path) -> Path:
    """Write `tuned.yaml`, or `tuned-2.yaml` and so on where that would overwrite another suite."""
    content = _tuned_suite(suite, best, folder).encode()
    paths = (folder / (f"tuned-{n}.yaml" if n > 1 else "tuned.yaml") for n in itertools.count(1))
    with store.lock(folder):
        path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
        store.write(path, content)
    return path


def _tuned_suite(suite: Suite, best: dict[str, float], folder: Path) -> str:
    methods = {}
    for variant in suite.variants:
        settings = _scaled(suite, variant, best[variant.label]).settings
        unused = idle_settings(method_of(suite, variant))
        own = {key: value for key, value in settings.items() if key not in unused}
        methods[variant.label] = {"method": variant.method} | own | variant.options
    entries = list(methods.values())
    keys = [name for name, key in WRITTEN.items() if key.owner == "run"]
    shared = {key: entries[0][key] for key in keys if all(entry[key] == entries[0][key] for entry in entries)}
    shared = {"epochs": entries[0]["epochs"]} | shared
    document = {
        "name": f"{suite.name}-tuned",
        "dataset": [
            d if d in DATASETS else os.path.join(".", os.path.relpath(d, folder.resolve())) for d in suite.datasets
        ],
        **({"layout": list(suite.layout)} if suite.layout else {}),
        "model": suite.models,
        "seeds": suite.seeds,
        **shared,
        "methods": {
            label: {key: value for key, value in entry.items() if key not in shared or shared[key] != value}
            for label, entry in methods.items()
        },
    }
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True)
