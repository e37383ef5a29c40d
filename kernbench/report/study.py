"""A study's rows, with the measures that a table or a figure asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kernbench.analysis.comparison import compare
from kernbench.analysis.crossing import Heading, Place, places
from kernbench.analysis.groups import Group
from kernbench.analysis.metrics import TOP1, Evaluations
from kernbench.analysis.statistics import deviation, mean
from kernbench.report.table import Row
from kernbench.runs.measures import Measure


@dataclass
class Study:
    """Δ is of `metric`, and the measures `beside` it are only averaged. `asked` says that the baseline was named."""

    groups: Sequence[Group]
    baseline: str
    asked: bool = False
    metric: Measure = TOP1
    beside: Sequence[Measure] = ()
    stored: Evaluations = field(default_factory=Evaluations)
    published: bool = False

    def __post_init__(self) -> None:
        self.measures = list(dict.fromkeys([self.metric, *self.beside]))
        self.notes = [note for each in self.measures for note in self.stored.vet(self.groups, each)]

    def compared(self, metric: Measure) -> Sequence[Row]:
        return compare(self.groups, self.baseline, self.asked, metric, self.stored)

    @cached_property
    def rows(self) -> Sequence[Row]:
        """One for each group."""
        rows = zip(self.compared(self.metric), self.groups, strict=True)
        return [{**row, **self._added(found)} for row, found in rows]

    @cached_property
    def places(self) -> list[Place]:
        return places(self.groups)

    @cached_property
    def baselines(self) -> dict[tuple[Heading, str], str]:
        """The line of each group that others are compared with, by its heading and its name."""
        laid = zip(self.places, self.groups, self.rows, strict=True)
        return {(place.heading, found.name): place.line for place, found, row in laid if row["baseline"] == found.name}

    @property
    def against(self) -> str:
        """What to call the baselines together. Under a sweep, `baseline` is the label of just the first."""
        lines = set(self.baselines.values())
        return lines.pop() if len(lines) == 1 else self.baseline

    def _added(self, found: Group) -> dict[str, Any]:
        added: dict[str, Any] = {} if self.metric == TOP1 else {"metric": self.metric.name}
        for each in self.measures:
            values = self.stored.values(found, each).values()
            added |= {each.name: mean(values), f"{each.name}_std": deviation(values)}
        if self.published:
            from kernbench.analysis.published import published

            added["published_top1"], added["published_relative_time"] = published(found)
        return added
