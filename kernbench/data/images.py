"""A dataset in memory."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernbench.data.arrays import as_images, as_labels
from kernbench.errors import InputError


class Split(NamedTuple):
    images: np.ndarray  # (N, H, W, C) uint8
    labels: np.ndarray  # (N,) int64, counting from 0


@dataclass(frozen=True)
class Dataset:
    """`name` is set for a built-in dataset. `notes` tell the user what its reader chose or left out."""

    train: Split
    test: Split
    classes: int
    name: str = ""
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def digest(self) -> str:
        """Stands for the content, however the file was arranged and wherever it lies."""
        content = hashlib.sha256()
        for array in (*self.train, *self.test):
            content.update(str(array.shape).encode())
            content.update(array.data)
        return content.hexdigest()[:24] + (f":{self.name}" if self.name else "")

    @functools.cached_property
    def leaked(self) -> int:
        """How many test images are also training images, pixel for pixel and whatever their labels."""
        trained_on = {hashlib.sha256(image.tobytes()).digest() for image in self.train.images}
        return sum(hashlib.sha256(image.tobytes()).digest() in trained_on for image in self.test.images)

    def held_out(self, share: float) -> "Dataset":
        """With that share of the training images in place of the test set, which is then out of reach."""
        if share and share not in self._held_out:  # kept, as tuning asks for each trial
            self._held_out.clear()
            self._held_out[share] = Dataset(*divide(self.train, share), self.classes, class_names=self.class_names)
        return self._held_out[share] if share else self

    @functools.cached_property
    def _held_out(self) -> dict[float, "Dataset"]:
        return {}


def draw(labels: np.ndarray, share: float) -> np.ndarray:
    """True for `share` of each class. The draw is the same for every seed and method."""
    order = np.random.RandomState(0).permutation(len(labels))  # a stream that NumPy never changes
    order = order[np.argsort(labels[order], kind="stable")]
    held = np.zeros(len(order), bool)
    held[order] = np.diff(np.floor(np.arange(len(order) + 1) * share + 1e-9)) > 0
    if not held.any() or (~held).sum() < 2:
        raise InputError(f"{len(held)} images are too few to hold out {share:.0%}. Use more images.")
    return held


def divide(split: Split, share: float) -> tuple[Split, Split]:
    """The rest, and `share` of each class."""
    held = draw(split.labels, share)
    return Split(split.images[~held], split.labels[~held]), Split(split.images[held], split.labels[held])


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
