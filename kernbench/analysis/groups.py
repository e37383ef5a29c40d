"""Stored runs, grouped so that the runs of a group differ in nothing but the seed."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from kernbench.regularizers.names import AUTO
from kernbench.runs.record import Record
from kernbench.runs.settings import KEYS, SCHEDULES, Settings, short

_MOST_AVERAGED, _WINDOWS = 5, 40  # so the thesis's five epochs of 200
DIGESTS = ("data", "plugin", "model_source", "pretrained")


@dataclass
class Group:
    """`settings` has seed 0. `telling` has those that tell it from others with the same dataset, model and label."""

    dataset: str
    label: str
    settings: Settings
    runs: dict[int, Record] = field(default_factory=dict)
    telling: dict[str, Any] = field(default_factory=dict)

    @property
    def block(self) -> tuple[Any, ...]:
        """Groups of different blocks are never compared."""
        return tuple(getattr(self.settings, name) for name, key in KEYS.items() if key.divides)

    @property
    def finished(self) -> dict[int, Record]:
        return {seed: run for seed, run in self.runs.items() if run.state == "finished"}

    @property
    def variant(self) -> str:
        return spelled(self.telling)

    @property
    def name(self) -> str:
        return f"{self.label} {self.variant}".strip()

    @property
    def window(self) -> int:
        """The last fortieth of the run, but at most five epochs and none from before the rate's last change."""
        epochs = self.settings.epochs
        return min(_MOST_AVERAGED, math.ceil(epochs / _WINDOWS), epochs - max(self.settings.lr))

    def accuracy(self, key: Literal["top1", "top5"]) -> dict[int, float]:
        """By seed, the mean over the window."""
        window = self.window
        return {seed: fmean(epoch[key] for epoch in run.epochs[-window:]) for seed, run in self.finished.items()}


def group(records: Iterable[Record]) -> list[Group]:
    """In table order. A run that is stored twice counts once, as its most complete copy."""
    groups: dict[str, Group] = {}
    for record in sorted(records, key=lambda r: (not r.done, -len(r.epochs))):
        settings = replace(record.settings, seed=0)
        key = json.dumps([record.label, vars(settings)], sort_keys=True)
        found = groups.setdefault(key, Group(record.dataset, record.label, settings))
        found.runs.setdefault(record.settings.seed, record)
    namesakes = defaultdict(list)
    for found in groups.values():
        namesakes[found.dataset, found.settings.model, found.label].append(found)
    for same in namesakes.values():
        flat = [flattened(found.settings) for found in same]
        keys = unlike(flat)
        for found, values in zip(same, flat, strict=True):
            found.telling = {key: values[key] for key in keys if key in values}
    return sorted(groups.values(), key=_place)


def flattened(settings: Settings) -> dict[str, Any]:
    """With the method's options among them, and without those that the method has no use for."""
    unused = {name for name, key in KEYS.items() if key.owner != "run" and getattr(settings, name) == key.idle}
    values = {name: value for name, value in vars(settings).items() if name not in {*unused, "options"}}
    return values | ({"coefficient": AUTO} if settings.strength else {}) | settings.options


def unlike(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose value is not the same in all."""
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def spelled(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={short(value)[: 8 if name in DIGESTS else None]}" for name, value in settings.items())


def _place(found: Group) -> tuple[Any, ...]:
    model, order = found.settings.model, min(run.order for run in found.runs.values())
    peaks = [max(getattr(found.settings, name).values()) for name in KEYS if name in SCHEDULES]
    return (
        found.dataset,
        len(model),
        model,
        [(value is not None, value) for value in found.block],
        order,
        found.label,
        peaks,
        found.settings.strength,
        found.variant,
    )
