"""The search for one setting's best scale, in a fixed number of trials. No torch."""

import itertools
import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, TypedDict

_LONGEST_STEP = 100


class Outcome(NamedTuple):
    """`scores` has a validation top-1 for each seed, and is empty unless every run finished."""

    scores: list[float]
    runs: int
    diverged: int


class Trial(TypedDict):
    """`value` is the largest of the setting's schedule, and `scale` that over the middle of its search."""

    method: str
    setting: str
    scale: float
    value: float
    runs: int
    diverged: int
    validation_top1: float | None
    validation_top1_std: float | None
    best: bool
    on_edge: bool


def rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")


def opening_count(trials: int) -> int:
    """How many trials are laid out at once. The rest follow their results."""
    return max(2, trials - max(2, trials // 3))


def spanning(low: float, high: float, count: int) -> list[float]:
    """Evenly spaced on a logarithmic axis."""
    return [rounded(low * (high / low) ** (i / (count - 1)), 6) for i in range(count)]


def around_one(step: float, count: int) -> list[float]:
    """1 itself, and then in turn lower and higher."""
    return sorted(rounded(step ** (i - count // 2)) for i in range(count))


@dataclass
class Search:
    opening: list[float]
    outcomes: dict[float, Outcome] = field(default_factory=dict)

    @property
    def best(self) -> float | None:
        """A scale that diverged anywhere cannot win, and ties go to the middle. Before any result, the middle."""
        middle = math.log(self.opening[len(self.opening) // 2])
        known = any(outcome.scores or outcome.diverged for outcome in self.outcomes.values())
        sound = [scale for scale, outcome in self.outcomes.items() if outcome.scores or not known]
        return max(sound, key=lambda scale: (self._score(scale), -abs(math.log(scale) - middle)), default=None)

    @property
    def on_edge(self) -> bool:
        return self.best in (min(self.outcomes), max(self.outcomes))

    def next_scales(self) -> list[float]:
        """First the opening. Then one further out if the best is at an edge, and else one beside the best."""
        if not self.outcomes:
            return self.opening
        tried, best = sorted(self.outcomes), self.best
        step = min(max(self.opening[1] / self.opening[0], 2), _LONGEST_STEP)
        if best is None or best == tried[0]:
            return [rounded(tried[0] / step)]
        gaps = sorted(itertools.pairwise(tried), key=lambda gap: self._promise(gap, best), reverse=True)
        between = [] if best == tried[-1] else [rounded(math.sqrt(low * high)) for low, high in gaps]
        return [next((scale for scale in between if scale not in tried), rounded(tried[-1] * step))]

    def _promise(self, gap: tuple[float, float], best: float) -> tuple[bool, float, float]:
        low, high = gap
        return best in gap, round(math.log(high / low), 1), self._score(low) + self._score(high)

    def _score(self, scale: float) -> float:
        return round(fmean(self.outcomes[scale].scores or [0]), 9)
