"""Whatever has a value for each finished run, and so can be compared seed by seed."""

import json
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from kernbench.analysis.groups import Group, spelled
from kernbench.errors import InputError, unknown
from kernbench.runs import measures
from kernbench.runs.measures import MEASURES, Measure, Protocol, Stored
from kernbench.runs.record import Record

TOP1 = Measure("top1", "top-1", "%", "higher", 2, "percent correct")
TOP5 = Measure("top5", "top-5", "%", "higher", 2, "percent correct with five guesses")
GEOMETRY = {
    name: Measure(name, heading, "", None, digits, meaning)
    for name, heading, digits, meaning in (
        ("dead", "dead", 1, "filters with next to no norm, over the regularizable layers"),
        ("near_duplicates", "near dup.", 1, "filters within 10° of another"),
        ("min_angle", "min angle", 1, "the smallest angle between two filters, in degrees"),
        ("mean_angle", "mean angle", 1, "the mean angle from a filter to its nearest neighbour"),
        ("coherence", "coherence", 3, "the cosine of the smallest angle"),
        ("rank_share", "rank share", 3, "a layer's effective rank over its full rank"),
    )
}
RECORDED = {"top1": TOP1, "top5": TOP5} | GEOMETRY  # these need no `evaluate`


def find(name: str) -> Measure | None:
    return RECORDED.get(name) or measures.find(name)


def recorded(found: Group, name: str) -> dict[int, float]:
    """By seed, one of `RECORDED`."""
    if name in GEOMETRY:
        values = {seed: (run.geometry or {}).get(name) for seed, run in found.finished.items()}
        return {seed: value for seed, value in values.items() if value is not None}
    return found.accuracy("top1" if name == "top1" else "top5")


def described(protocol: Protocol) -> str:
    return spelled({key: protocol[key] for key in sorted(protocol) if key != "version"})


@dataclass
class Evaluations:
    """What `evaluate` stored, by the `id` of each run's record. `roots` are the folders that the user named."""

    stored: dict[int, dict[str, Stored]] = field(default_factory=dict)
    roots: Sequence[Path] = ()

    @classmethod
    def read(cls, records: Mapping[Path, Record], roots: Sequence[Path]) -> Self:
        return cls(
            {id(run): measures.read(folder) for folder, run in records.items() if run.state == "finished"}, roots
        )

    @property
    def names(self) -> list[str]:
        """Of every metric, with the parts that some run has."""
        return list(dict.fromkeys([*RECORDED, *MEASURES, *filter(find, (n for s in self.stored.values() for n in s))]))

    def metric(self, name: str) -> Measure:
        known = {each.lower(): each for each in self.names}
        if name.lower() not in known and (not find(name.lower()) or self._has_whole(name.lower())):
            raise InputError(unknown("metric", name, self.names))
        found = find(known.get(name.lower(), name.lower()))
        assert found
        return found

    def values(self, found: Group, metric: Measure) -> dict[int, float]:
        """By seed, for the finished runs that have a finite value."""
        if metric.name in RECORDED:
            return recorded(found, metric.name)
        return {seed: each.value for seed, each in self._of(found, metric).items() if each.value is not None}

    def vet(self, groups: Sequence[Group], metric: Measure) -> list[str]:
        """Notes on its protocol and on the runs that lack it. It is refused if all do, or if protocols clash."""
        if metric.name in RECORDED:
            return []
        whole = max((name for name in MEASURES if metric.name.startswith(name)), key=len)
        command = shlex.join(["kernbench", "evaluate", *map(str, self.roots), "--measures", whole])
        finished = sum(len(found.finished) for found in groups)
        stored = [(found, each) for found in groups for each in self._of(found, metric).values()]
        if finished and not stored:
            raise InputError(f"no run has its {metric.name} measured yet. Run `{command}` first.")
        protocols: dict[object, Protocol] = {}
        where = defaultdict(list)
        for found, each in stored:
            first = protocols.setdefault(found.block, each.protocol)
            if first != each.protocol:
                raise InputError(
                    f"the runs of {found.dataset}, {found.settings.model} had their {metric.name} measured in unlike "
                    f"ways ({_clash(first, each.protocol)}). Run `{command}` with the options that all should have."
                )
            where[described(first)].append(f"{found.dataset} {found.settings.model}")
        notes = []
        for how in filter(None, where):
            place = f" on {', '.join(dict.fromkeys(where[how]))}" if len(where) > 1 else ""
            notes.append(f"{metric.heading} was measured with {how}{place}.")
        if lacking := [found.name for found in groups if len(self._of(found, metric)) < len(found.finished)]:
            notes.append(
                f"{metric.heading} leaves out {finished - len(stored)} of {finished} runs, which lack it "
                f"({', '.join(dict.fromkeys(lacking))}). Run `{command}`."
            )
        if broken := [found.name for found, each in stored if each.value is None]:
            notes.append(
                f"{metric.heading} leaves out {len(broken)} of {finished} runs, where it has no finite value "
                f"({', '.join(dict.fromkeys(broken))})."
            )
        return notes

    def _of(self, found: Group, metric: Measure) -> dict[int, Stored]:
        each = {seed: self.stored.get(id(run), {}).get(metric.name) for seed, run in found.finished.items()}
        return {seed: stored for seed, stored in each.items() if stored is not None}

    def _has_whole(self, part: str) -> bool:
        """If so, a part that no run has is misspelt, and evaluating would not bring it."""
        return any(part.startswith(f"{name}_") for stored in self.stored.values() for name in stored)


def _clash(one: Protocol, other: Protocol) -> str:
    keys = [key for key in one | other if one.get(key) != other.get(key)]
    return ", ".join(f"{key} {json.dumps(one.get(key))} against {json.dumps(other.get(key))}" for key in keys)
