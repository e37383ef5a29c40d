"""Some of an array's images without a copy of them, and passes over all that hold only a few at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

_CHUNK_BYTES = 1 << 22

Array = TypeVar("Array", bound=Any)  # NumPy's or torch's


@dataclass(frozen=True, eq=False)
class Rows(Generic[Array]):
    """Stands for `source[rows]`. Only the images that are asked for are read."""

    source: Array
    rows: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.source.shape[1:]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Array:
        if isinstance(which, tuple):
            return self[:][which]
        return self.source[self.rows[which]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def index_select(self, dim: int, which: Array) -> Array:
        """As `Tensor.index_select` on the first axis, which copies whole images faster than indexing does."""
        return self.source.index_select(dim, self.rows[which])

    def split(self, size: int) -> Iterator[Array]:
        """As `Tensor.split`."""
        return (self[start : start + size] for start in range(0, len(self), size))


Images = np.ndarray | Rows[np.ndarray]


def pick(images: Images, rows: np.ndarray) -> Rows[np.ndarray]:
    return replace(images, rows=images.rows[rows]) if isinstance(images, Rows) else Rows(images, rows)


def with_channels(images: Images, channels: int) -> Images:
    """Repeats a single channel without copying it."""
    if images.shape[3] == channels:
        return images
    if isinstance(images, Rows):
        return replace(images, source=with_channels(images.source, channels))  # type: ignore[arg-type]
    return np.broadcast_to(images, (*images.shape[:3], channels))


def chunks(images: Images) -> Iterator[np.ndarray]:
    """All images in order, a few megabytes at a time."""
    size = max(1, _CHUNK_BYTES // math.prod(images.shape[1:]))
    return (images[start : start + size] for start in range(0, len(images), size))
