"""A dataset of arrays at another size, by way of a store."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernbench.data import squares
from kernbench.data.images import Dataset, facts_of, from_store, marks
from kernbench.data.parallel import each_part
from kernbench.data.store import Slots, Store, hashed


def resized(store: Store, read: Callable[[], Dataset]) -> Dataset:
    """The source is read only if its store is not yet written. One that has the size already needs none."""
    if stored := store.read():
        return from_store(stored)
    data = read()
    _, height, width, channels = data.train.images.shape
    if height == width == store.size:
        return data
    count = len(data.train.labels) + len(data.test.labels)
    return from_store(store.write(count, channels, functools.partial(_fill, data)))


def _fill(data: Dataset, slots: Slots) -> tuple[np.ndarray, dict[str, Any]]:
    count = len(data.train.labels)

    def originals(rows: Sequence[int]) -> list[np.ndarray]:
        return [data.train.images[row] if row < count else data.test.images[row - count] for row in rows]

    marked = list(each_part(functools.partial(_resize, slots), range(slots.shape[0]), originals))
    facts = facts_of(data.train.labels, data.test.labels, data.class_names, hashed([data.digest, slots.shape]))
    return np.concatenate(marked), facts | {"notes": data.notes}


def _resize(slots: Slots, rows: Sequence[int], originals: list[np.ndarray]) -> np.ndarray:
    images = np.stack([squares.from_array(image, slots.shape[1]) for image in originals])
    slots.write(rows, images)
    return marks(images)
