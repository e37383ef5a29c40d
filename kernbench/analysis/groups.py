"""Stored runs, grouped so that the runs of a group differ in nothing but the seed."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from kernbench.hardware.environment import hardware_of
from kernbench.runs.record import Record
from kernbench.runs.settings import KEYS, Settings, short

LAST_EPOCHS = 5
_DIGESTS = ("data", "plugin")


@dataclass
class Group:
    """`settings` has seed 0. `variant` tells the group from others with the same dataset, model and label."""

    dataset: str
    label: str
    settings: Settings
    runs: dict[int, Record] = field(default_factory=dict)
    variant: str = ""

    @property
    def block(self) -> tuple[Any, ...]:
        """Groups of different blocks are never compared."""
        return tuple(getattr(self.settings, name) for name, key in KEYS.items() if key.divides)

    @property
    def finished(self) -> dict[int, Record]:
        return {seed: run for seed, run in self.runs.items() if run.state == "finished"}

    def accuracy(self, key: Literal["top1", "top5"]) -> dict[int, float]:
        """By seed, the mean of the last five epochs."""
        return {seed: fmean(e[key] for e in run.epochs[-LAST_EPOCHS:]) for seed, run in self.finished.items()}

    def seconds(self) -> dict[tuple[Any, ...], list[list[float]]]:
        """By hardware, each run's epoch times. A run that moved between kinds of hardware has none."""
        times = defaultdict(list)
        for run in self.finished.values():
            kinds = set(map(hardware_of, run.environments))
            if len(kinds) == 1:
                times[kinds.pop()].append([epoch["seconds"] for epoch in run.epochs])
        return times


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
        flat = [_flat(found) for found in same]
        keys = [key for key in {k: None for f in flat for k in f} if any(f.get(key) != flat[0].get(key) for f in flat)]
        for found, values in zip(same, flat, strict=True):
            found.variant = " ".join(f"{key}={values[key]}" for key in keys if key in values)
    return sorted(groups.values(), key=_place)


def _flat(found: Group) -> dict[str, str]:
    settings = vars(found.settings) | found.settings.options
    del settings["options"]
    return {key: short(value)[: 8 if key in _DIGESTS else None] for key, value in settings.items()}


def _place(found: Group) -> tuple[Any, ...]:
    model, order = found.settings.model, min(run.order for run in found.runs.values())
    return found.dataset, len(model), model, found.block, order, found.label, found.variant


def baseline_for(found: Group, candidates: Iterable[Group]) -> Group | None:
    """The candidate of its block whose settings are nearest its own. A tie gives none."""

    def distance(other: Group) -> tuple[bool, int]:
        return not other.finished, sum(getattr(found.settings, name) != getattr(other.settings, name) for name in KEYS)

    rivals = [other for other in candidates if other.block == found.block]
    if any(other is found for other in rivals):
        return found
    rivals.sort(key=distance)
    return rivals[0] if len(rivals) == 1 or (rivals and distance(rivals[0]) < distance(rivals[1])) else None
