"""Where points are spread, within the limits. Neither torch nor NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

from kernbench.errors import InputError

MOST_POINTS, MOST_DIM, MOST_SEARCHED = 2000, 1024, 1500  # the last is points × dim, for --best


class Space(NamedTuple):
    """Each of `counts` points, or lines if `antipodal`, in `dim` dimensions."""

    counts: Sequence[int]
    dim: int
    antipodal: bool

    def refuse_impossible(self, targets: Sequence[float], best: bool) -> None:
        if not 2 <= self.dim <= MOST_DIM:
            raise InputError(f"--dim {self.dim}: points can be spread in 2 to {MOST_DIM} dimensions.")
        most = min(MOST_POINTS, MOST_SEARCHED // self.dim) if best else MOST_POINTS
        for count in self.counts:
            if not 2 <= count <= most:
                reason = f"--best takes up to {MOST_SEARCHED} coordinates" if best else f"the limit is {most} points"
                raise InputError(f"--points {count}: an angle needs at least 2 points, and {reason}.")
        widest = 90 if self.antipodal else 180
        for target in targets:
            if not 0 < target <= widest:
                raise InputError(
                    f"--target-angle {target:g}: give an angle above 0° and up to {widest}°, "
                    "as far as two can be apart."
                )
