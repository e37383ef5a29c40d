"""A dataset, and the parts of it that a run uses."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernbench.data.arrays import as_images, as_labels
from kernbench.data.levels import histogram
from kernbench.data.rows import Images, chunks, pick
from kernbench.data.store import Stored, StoredRows
from kernbench.errors import InputError

_FRACTION, _NOISE = 1, 2  # beside the seed, so that the two draws are independent


class Split(NamedTuple):
    images: Images  # (N, H, W, C) uint8
    labels: np.ndarray  # (N,) int64, counting from 0


@dataclass(frozen=True)
class Dataset:
    """`name` is set for a built-in dataset. `notes` tell the user what its reader chose or left out.

    A store knows its digest, so that its pixels need not be read for it.
    """

    train: Split
    test: Split
    classes: int
    name: str = ""
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    known_digest: str = ""

    @functools.cached_property
    def digest(self) -> str:
        """Stands for the content, however the file was arranged and wherever it lies."""
        if self.known_digest:
            return self.known_digest
        content = hashlib.sha256()
        for array in (*self.train, *self.test):
            content.update(str(array.shape).encode())
            for chunk in chunks(array):
                content.update(chunk.data)
        return content.hexdigest()[:24] + (f":{self.name}" if self.name else "")

    @functools.cached_property
    def leaked(self) -> int:
        """How many test images are also training images, pixel for pixel and whatever their labels."""
        return int(np.isin(marks(self.test.images), marks(self.train.images)).sum())

    def held_out(self, share: float) -> "Dataset":
        """With that share of the training images in place of the test set, which is then out of reach."""
        if share and share not in self._held_out:  # kept, as tuning asks for each trial
            held = draw(self.train.labels, share)
            self._held_out.clear()
            self._held_out[share] = self._with(_part(self.train, ~held), _part(self.train, held))
        return self._held_out[share] if share else self

    def with_train_fraction(self, share: float, seed: int) -> "Dataset":
        """Each class keeps the nearest number to that share of its training images, and at least one.

        For one seed, a larger share keeps all that a smaller one does.
        """
        if share == 1:
            return self
        labels = self.train.labels
        order = np.random.RandomState([seed, _FRACTION]).permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        kept = np.zeros(len(labels), bool)
        for members in np.split(order, np.bincount(labels).cumsum()[:-1]):
            kept[members[: max(1, _nearest(share, len(members)))]] = True
        return self._with(_part(self.train, kept), self.test)

    def with_label_noise(self, share: float, seed: int) -> "Dataset":
        """The nearest number to that share of the training labels are wrong, with every other class as likely.

        Call it after `held_out`, so that validation labels stay clean.
        """
        if not share:
            return self
        labels, random = self.train.labels.copy(), np.random.RandomState([seed, _NOISE])
        wrong = random.permutation(len(labels))[: _nearest(share, len(labels))]
        labels[wrong] = (labels[wrong] + random.randint(1, self.classes, len(wrong), np.int64)) % self.classes
        return self._with(self.train._replace(labels=labels), self.test)

    def _with(self, train: Split, test: Split) -> "Dataset":
        return Dataset(train, test, self.classes, class_names=self.class_names)

    @functools.cached_property
    def _held_out(self) -> dict[float, "Dataset"]:
        return {}


def marks(images: Images) -> np.ndarray:
    """64 bits of a hash of each image."""
    if isinstance(images, StoredRows):
        return images.store.marks[images.rows]
    hashes = (hashlib.sha256(image.tobytes()).digest()[:8] for chunk in chunks(images) for image in chunk)
    return np.frombuffer(b"".join(hashes), np.uint64)


def histograms(images: Images) -> Iterator[np.ndarray]:
    """(C, 256) for a few images at a time."""
    if isinstance(images, StoredRows):
        return (chunk.sum(0, np.int64) for chunk in chunks(pick(images.store.levels, images.rows)))
    return map(histogram, chunks(images))


def facts_of(train: np.ndarray, test: np.ndarray, class_names: Sequence[str], digest: str) -> dict[str, Any]:
    """What `from_store` needs a store to keep, beside `notes`. `train` and `test` are the labels."""
    return {"train": train.tolist(), "test": test.tolist(), "class_names": class_names, "digest": digest}


def from_store(stored: Stored) -> Dataset:
    facts = stored.facts
    labels = (np.array(facts[name], np.int64) for name in ("train", "test"))
    train, test = map(Split, stored.split(len(facts["train"])), labels)
    names, notes = tuple(facts["class_names"]), tuple(facts["notes"])
    return Dataset(train, test, len(names), "", names, notes, known_digest=facts["digest"])


def _nearest(share: float, count: int) -> int:
    return int(share * count + 0.5 + 1e-9)


def _part(split: Split, kept: np.ndarray) -> Split:
    return Split(pick(split.images, np.flatnonzero(kept)), split.labels[kept])


def draw(labels: np.ndarray, share: float) -> np.ndarray:
    """True for `share` of each class. The draw is the same for every seed and method."""
    order = np.random.RandomState(0).permutation(len(labels))  # a stream that NumPy never changes
    order = order[np.argsort(labels[order], kind="stable")]
    held = np.zeros(len(order), bool)
    held[order] = np.diff(np.floor(np.arange(len(order) + 1) * share + 1e-9)) > 0
    if not held.any() or (~held).sum() < 2:
        raise InputError(f"{len(held)} images are too few to hold out {share:.0%}. Use more images.")
    return held


def from_arrays(
    x_train: np.ndarray,
    y_train: np.ndarray,
    x_test: np.ndarray,
    y_test: np.ndarray,
    name: str = "",
    channels: str = "",
    notes: Sequence[str] = (),
) -> Dataset:
    """Labels may be any numbers or names, and are numbered in their sorted order. `channels` is `first` or `last`."""
    x_train, x_test = as_images(x_train, "x_train", channels), as_images(x_test, "x_test", channels)
    columns = [y.shape[1] for y in (y_train, y_test) if y.ndim == 2 and y.shape[1] > 1]
    y_train, y_test = as_labels(y_train, "y_train"), as_labels(y_test, "y_test")
    if len(set(columns)) > 1:
        raise InputError(
            f"y_train is one-hot with {columns[0]} columns but y_test has {columns[1]}, so their classes cannot be "
            "matched. Encode both with the same columns, or save the labels themselves."
        )
    for part, x, y in (("train", x_train, y_train), ("test", x_test, y_test)):
        if len(x) != len(y):
            raise InputError(f"x_{part} has {len(x)} images but y_{part} has {len(y)} labels. Give each image one.")
        if len(x) > 1 and all(np.array_equal(image, x[0]) for image in x):
            raise InputError(
                f"all {len(x):,} {part} images are the same in 8 bits, with pixels from {x[0].min()} to {x[0].max()}. "
                "Save them without transparency, and with pixels that span 0 to 255."
            )
    if x_train.shape[1:] != x_test.shape[1:]:
        raise InputError(f"x_train's images are {x_train.shape[1:]} but x_test's are {x_test.shape[1:]}. Use one size.")
    classes = np.unique(y_train)
    if len(classes) < 2:
        raise InputError("y_train has only one class. Classification needs two or more.")
    if strangers := set(np.unique(y_test).tolist()) - set(classes.tolist()):
        raise InputError(f"the test label {min(strangers)!r} is not among the training labels. Number both alike.")
    train, test = (
        Split(x, np.searchsorted(classes, y).astype(np.int64)) for x, y in ((x_train, y_train), (x_test, y_test))
    )
    return Dataset(train, test, len(classes), name, tuple(map(str, classes.tolist())), tuple(notes))
