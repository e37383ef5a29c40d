"""Basin hopping: disturb a jammed arrangement, jam it again, and keep it if it is not much worse."""

import numpy as np

from kernbench.geometry.angles import closeness, unit
from kernbench.geometry.packing.jamming import jam
from kernbench.geometry.packing.starts import symmetric_start

_ROUNDS = 3
_SQUEEZE = (0.005, 0.1)  # how far above the best angle a descent aims, as a share; drawn log-uniformly
_TEMPERATURE = 1e-3  # the mean share of its angle that a hop may lose
_PROBES = 40
_START_WORK, _JAM_WORK = 100, 30  # what the Python around a descent costs, in steps


class Chain:
    """One stream of the search. It counts its work instead of watching a clock, so a seed repeats exactly."""

    def __init__(self, points: np.ndarray, angle: float, antipodal: bool, seed: np.random.SeedSequence) -> None:
        """`points` is a fair arrangement to begin with, and `angle` its smallest angle in radians."""
        self.rng, self.antipodal = np.random.default_rng(seed), antipodal
        self.best, self.best_angle, self.work = points, angle, 0

    def run(self, budget: int) -> np.ndarray:
        """Hop on from the first arrangement. Then, in each round, try symmetric starts and hop on from the best."""
        self._hop(self.best, self.best_angle, budget // 10)
        for end in np.linspace(self.work, budget, _ROUNDS + 1)[1:]:
            angle, points, until = 0.0, self.best, self.work + 0.4 * (end - self.work)
            while self.work < until:
                start = self._start()
                if (found := self._jam(start, angle)) > angle:
                    angle, points = found, start
            self._hop(points, angle, end)
        return self.best

    def _jam(self, points: np.ndarray, needed: float) -> float:
        low, high = _SQUEEZE
        target = self.best_angle * (1 + low * (high / low) ** self.rng.random())
        angle, steps = jam(points, min(target, np.pi / 2 if self.antipodal else np.pi), needed, self.antipodal)
        self.work += steps + _JAM_WORK
        if angle > self.best_angle:
            self.best, self.best_angle = points, angle
        return angle

    def _start(self) -> np.ndarray:
        count, dim = self.best.shape
        points = symmetric_start(count, dim, self.antipodal, self.best_angle, self.rng)
        self.work += _START_WORK
        if len(points) > count:
            self.work += jam(points, self.best_angle, np.pi, self.antipodal)[1]
            points = points[self.rng.permutation(len(points))[:count]]
        return points

    def _hop(self, points: np.ndarray, angle: float, until: float) -> None:
        while self.work < until:
            needed = angle * (1 - _TEMPERATURE * self.rng.exponential())
            moved = self._disturbed(points, angle)
            if (found := self._jam(moved, needed)) >= needed:
                points, angle = moved, found

    def _disturbed(self, points: np.ndarray, angle: float) -> np.ndarray:
        rng, (count, dim) = self.rng, points.shape
        if rng.random() < 0.25:
            return unit(
                points + rng.normal(size=points.shape) * angle * rng.uniform(0.08, 0.35) * (2 / (dim - 1)) ** 0.5
            )
        probes = unit(rng.normal(size=(_PROBES, dim)))  # move one point into a hole
        moved = points.copy()
        moved[rng.integers(count)] = probes[closeness(probes @ points.T, self.antipodal).max(1).argmin()]
        return moved
