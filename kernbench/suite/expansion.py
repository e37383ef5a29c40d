"""A suite with its sweeps expanded and every default filled in."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernbench.errors import InputError, blaming
from kernbench.runs import names
from kernbench.runs.schedule import Shares
from kernbench.runs.settings import WRITTEN, short
from kernbench.suite import files, recipe, schema

MOST_RUNS = 20_000


@dataclass
class Variant:
    """One row of a study. `entry` is the label in the file, which differs from `label` in a sweep."""

    label: str
    entry: str
    method: str
    settings: dict[str, Any]
    options: dict[str, Any]
    written: set[str]  # the settings that its own entry gives
    shares: dict[str, Shares]  # its schedules, before they were fitted to its length
    given: frozenset[str] = frozenset()  # the settings that its entry or the suite gives

    def layers_on(self, model: str) -> list[str]:
        return self.settings["layers"] if "layers" in self.given else names.usual_layers(model)


@dataclass
class Suite:
    """`logged` is what has been said of it. Copies share that set, so planning in stages says nothing twice."""

    name: str
    datasets: list[str]
    models: list[str]
    seeds: list[int]
    variants: list[Variant]
    origins: dict[tuple[str, ...], str]
    layout: tuple[str, ...] = ()
    overriding: frozenset[str] = frozenset()  # the settings that `--set` gives, or its file gives over another suite
    image_size: int | None = None
    pretrained: str | None = None  # PUBLISHED or an absolute path
    logged: set[str] = field(default_factory=set, compare=False)

    def where(self, *key: str) -> str:
        """`file: key`, to open a message with."""
        known = (self.origins[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.origins)
        return f"{next(known, self.origins['name',])}: {'.'.join(key)}"

    def check_size(self, rows: int) -> None:
        runs = rows * len(self.datasets) * len(self.models) * len(self.seeds)
        if runs > MOST_RUNS:
            raise InputError(
                f"{self.where('methods')}: the grid has {runs:,} runs, and the limit is {MOST_RUNS:,}. "
                "Use fewer seeds or shorter sweeps, or split the suite."
            )


def load(
    source: str,
    assignments: Sequence[str] = (),
    epochs: int | None = None,
    only: Sequence[str] = (),
    options_of: Callable[[str], Collection[str]] = lambda method: (),
) -> Suite:
    """`source` is a path or a bundled name. `epochs` rescales every schedule; `only` picks labels.

    `options_of` gives the names of a method's options.
    """
    path = files.locate(source, Path())
    merged = files.read(path, assignments)
    values, methods = merged.values, merged.methods
    for key in ("dataset", "model", "epochs", "methods"):
        if key not in values and not (key == "methods" and methods):
            raise InputError(
                f"{path}: {key}: it is missing. A suite needs dataset, model, epochs and methods. "
                f"Write it there, or give --set {key}=VALUE."
            )
    if only:
        methods = {label: methods[label] for label in names.pick(only, methods, "--methods")}
    where = f"{merged.origins['dataset',]}: dataset"
    datasets = list(dict.fromkeys(dataset.resolve(where) for dataset in values["dataset"]))
    seeds, layout = values.get("seeds", [0]), tuple(values.get("layout", ()))
    suite = Suite(
        values["name"], datasets, values["model"], seeds, [], merged.origins, layout, frozenset(merged.overriding)
    )
    suite.image_size = values.get("image_size")
    if weights := values.get("pretrained"):
        suite.pretrained = names.PUBLISHED if weights is True else weights
    suite.check_size(sum(math.prod(map(len, entry.get("sweep", {}).values())) for entry in methods.values()))
    shared = {key: values[key] for key in WRITTEN if key in values}
    if epochs:
        _require_one_length(suite, methods, values["epochs"], epochs)
    labels = set()
    for written, entry in methods.items():
        for label, own in _swept(written, entry, suite.where("methods", written, "sweep")):
            if label in labels:
                raise InputError(f"{suite.where('methods', written)}: {label!r} comes twice. Keep one.")
            labels.add(label)
            method = own.pop("method", written.lower())
            options = {key: own.pop(key) for key in list(own) if key not in WRITTEN}
            for key in own.keys() & schema.YIELDING:
                if key in options_of(method):
                    options[key] = own.pop(key)
                else:
                    own |= schema.validate(schema.SuiteFile, {key: own[key]}, suite.where("methods", written))
            given = shared | own
            with blaming(suite.where("methods", written, "lr") if "lr" in own else suite.where("lr")):
                settings, shares = recipe.filled(method, given, epochs, bool(suite.pretrained))
            if "strength" in own and not settings["strength"]:
                raise InputError(
                    f"{suite.where('methods', written, 'strength')}: it is for `coefficient: auto`, and {label} has "
                    "a fixed coefficient. Remove one, or write `coefficient: auto` beside it."
                )
            suite.variants.append(
                Variant(label, written, method, settings, options, set(own), shares, frozenset(given))
            )
    return suite


def _require_one_length(suite: Suite, methods: dict[str, dict[str, Any]], shared: int, epochs: int) -> None:
    """Rows that are meant to differ in length would all get the same one, under labels that say otherwise."""
    for label, entry in methods.items():
        if "epochs" in entry.get("sweep", {}):
            raise InputError(
                f"{suite.where('methods', label, 'sweep')}: it sweeps epochs, and --epochs {epochs} would give every "
                f"row that length. Leave it out, or drop the sweep with --set epochs={epochs}."
            )
    lengths = {entry.get("epochs", shared): label for label, entry in methods.items()}
    if len(lengths) > 1:
        rows = " and ".join(f"{label} has {length} epochs" for length, label in list(lengths.items())[:2])
        raise InputError(
            f"{suite.where('methods')}: {rows}, and --epochs {epochs} would hide that. "
            "Leave it out, or pick rows of one length with --methods."
        )


def _swept(label: str, entry: dict[str, Any], where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    fixed = {key: value for key, value in entry.items() if key != "sweep"}
    sweep = entry.get("sweep", {})
    if "sweep" in sweep:
        raise InputError(f"{where}: a sweep cannot hold another. List the keys side by side.")
    for values in itertools.product(*sweep.values()):
        point = schema.validate(schema.Entry, dict(zip(sweep, values, strict=True)), where)
        yield " ".join([label, *(f"{key}={short(point[key])}" for key in sweep)]), fixed | point
