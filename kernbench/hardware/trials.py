"""A fast route is taken only after it has matched the portable one on this device, and beaten it."""

import logging
import math
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from kernbench.errors import describe
from kernbench.hardware.environment import SLOWER, TAKEN
from kernbench.hardware.streams import seconds_a_call

Action = Callable[[], object]
_ROUNDS, _CALLS = 3, 3
log = logging.getLogger(__name__)


@dataclass
class Verdict:
    """`failure` says why the route cannot be used at all. The figures are None if it failed before them."""

    route: str
    tolerance: float
    error: float | None = None
    fast_ms: float | None = None
    portable_ms: float | None = None
    failure: str | None = None
    timed: bool = True  # whether it must also be the faster one

    @property
    def taken(self) -> bool:
        slower = self.timed and (self.fast_ms or 0) > (self.portable_ms or 0)
        return self.failure is None and not slower

    @property
    def outcome(self) -> str:
        """As it is recorded with a run."""
        return TAKEN if self.taken else self.failure or SLOWER

    def fail(self, reason: str) -> None:
        self.failure = textwrap.shorten(reason, 160, placeholder=" ...")
        log.warning("the fast route for %s is left out, and the portable one taken: %s", self.route, self.failure)


def trial(
    route: str, device: torch.device, tolerance: float, set_up: Callable[[], tuple[float, Action, Action]]
) -> Verdict:
    """`set_up` returns the fast route's error, and a function to time for the fast and for the portable route."""
    verdict = Verdict(route, tolerance)
    try:
        verdict.error, *actions = set_up()
        if verdict.error <= tolerance:
            rounds = [[_milliseconds(action, device) for action in actions] for _ in range(_ROUNDS)]
            verdict.fast_ms, verdict.portable_ms = map(min, zip(*rounds, strict=True))
        else:
            verdict.fail(f"its error was {verdict.error:.1e}, above {tolerance:.0e}")
    except Exception as error:  # compilers and drivers raise many kinds
        verdict.fail(describe(error))
    return verdict


def _milliseconds(action: Action, device: torch.device) -> float:
    return 1e3 * seconds_a_call(action, _CALLS, device)


def largest_error(got: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """Of any one tensor, relative to its norm. Infinite if something is not finite."""
    pairs = zip(got, expected, strict=True)
    errors = [float(torch.dist(a, b) / torch.linalg.vector_norm(b).clamp_min(1e-30)) for a, b in pairs]
    return max(errors) if all(map(math.isfinite, errors)) else math.inf
