"""One way to 8 bits for all of a dataset's deeper images, decided without holding them."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from kernbench.errors import InputError


class Scale(NamedTuple):
    """From `low` to `high`, for all images alike, so that a darker one stays darker. Or else the high byte."""

    low: float = 0
    high: float = 0
    high_byte: bool = True

    def narrow(self, pixels: np.ndarray) -> np.ndarray:
        if self.high_byte:
            return (pixels >> 8).astype(np.uint8)
        factor = 255 / (self.high - self.low) if self.high > self.low else 0
        return np.rint((pixels.astype(np.float64) - self.low) * factor).astype(np.uint8)

    @property
    def notes(self) -> list[str]:
        if self.high_byte:
            return []
        return [f"its pixels run from {self.low:.6g} to {self.high:.6g}, and are scaled to 8 bits"]


@dataclass
class Depths:
    """Each deep file's lowest and highest value. `used` marks those of 16 bits that occur, while no other does."""

    ranges: dict[Path, tuple[float, float]]
    used: np.ndarray | None

    @classmethod
    def none(cls) -> Self:
        return cls({}, np.zeros(1 << 16, bool))

    def add(self, path: Path, pixels: np.ndarray) -> None:
        low, high = self.ranges[path] = float(pixels.min()), float(pixels.max())
        if pixels.dtype.kind == "f" or low < 0 or high >= 1 << 16:
            self.used = None
        elif self.used is not None:
            self.used[pixels] = True

    def join(self, other: Self) -> None:
        self.ranges |= other.ranges
        self.used = None if self.used is None or other.used is None else self.used | other.used

    def scale(self, paths: list[Path]) -> Scale:
        """`paths` are all of the dataset's files."""
        if not self.ranges or self._suit_16_bits():
            return Scale()
        if shallow := next((path for path in paths if path not in self.ranges), None):
            deep = next(iter(self.ranges))
            raise InputError(f"{shallow} has 8 bits a pixel but {deep} has more. Save all at one depth.")
        ends = np.array(list(self.ranges.values()))
        scale = Scale(ends.min(), ends.max(), high_byte=False)
        varied = ends[:, 1] > ends[:, 0]
        flattened = varied & (np.ptp(scale.narrow(ends), 1) <= 1)
        if flattened.sum() > varied.sum() / 4:
            extreme = list(self.ranges)[np.abs(ends).max(1).argmax()]
            raise InputError(
                f"its pixels run from {scale.low:.6g} to {scale.high:.6g}, which in 8 bits leaves {flattened.sum():,} "
                f"images blank. Clip the outliers, as in {extreme}, or save all images on one scale."
            )
        return scale

    def _suit_16_bits(self) -> bool:
        """Whether the high byte is as good as the whole: the values span half of 16 bits, or it tells them apart."""
        if self.used is None:
            return False
        levels = np.flatnonzero(self.used)
        return bool(levels[-1] - levels[0] >= 1 << 15 or np.diff(levels >> 8).all())
