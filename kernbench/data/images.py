"""A dataset in memory, from arrays in any of the usual arrangements."""

import functools
import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernbench.errors import InputError


class Split(NamedTuple):
    images: np.ndarray  # (N, H, W, C) uint8
    labels: np.ndarray  # (N,) int64, counting from 0


@dataclass(frozen=True)
class Dataset:
    """`name` is set for a built-in dataset."""

    train: Split
    test: Split
    classes: int
    name: str = ""

    @functools.cached_property
    def digest(self) -> str:
        """Stands for the content, however the file was arranged and wherever it lies."""
        content = hashlib.sha256()
        for array in (*self.train, *self.test):
            content.update(str(array.shape).encode())
            content.update(array.data)
        return content.hexdigest()[:24] + (f":{self.name}" if self.name else "")

    def held_out(self, share: float) -> "Dataset":
        """With that share of the training images in place of the test set, which is then out of reach."""
        return Dataset(*divide(self.train, share), self.classes) if share else self


def divide(split: Split, share: float) -> tuple[Split, Split]:
    """The rest, and `share` of each class. The draw is the same for every seed and method."""
    order = np.random.RandomState(0).permutation(len(split.labels))  # a stream that NumPy never changes
    order = order[np.argsort(split.labels[order], kind="stable")]
    held = np.zeros(len(order), bool)
    held[order] = np.diff(np.floor(np.arange(len(order) + 1) * share + 1e-9)) > 0
    if not held.any() or (~held).sum() < 2:
        raise InputError(f"{len(held)} images are too few to hold out {share:.0%}. Use more images.")
    return Split(split.images[~held], split.labels[~held]), Split(split.images[held], split.labels[held])


def from_arrays(
    x_train: np.ndarray, y_train: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, name: str = ""
) -> Dataset:
    """Labels may be any numbers or names; classes are numbered in their sorted order."""
    x_train, x_test = _images(x_train, "x_train"), _images(x_test, "x_test")
    y_train, y_test = _labels(y_train, "y_train"), _labels(y_test, "y_test")
    for part, x, y in (("train", x_train, y_train), ("test", x_test, y_test)):
        if len(x) != len(y):
            raise InputError(f"x_{part} has {len(x)} images but y_{part} has {len(y)} labels. Give each image one.")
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
    return Dataset(train, test, len(classes), name)


def _images(x: np.ndarray, key: str) -> np.ndarray:
    if x.ndim not in (3, 4) or x.size == 0 or x.dtype.kind not in "uif":
        raise InputError(f"{key} is {x.dtype} with shape {x.shape}. Save images as uint8 (N, H, W) or (N, H, W, C).")
    if x.ndim == 3:
        x = x[..., None]
    elif x.shape[1] <= 4 < x.shape[3]:
        x = x.transpose(0, 2, 3, 1)
    if x.dtype != np.uint8:
        low, high = x.min(), x.max()
        if x.dtype.kind == "f" and low >= 0 and high <= 1:
            x = np.rint(x * 255)
        elif not (low >= 0 and high <= 255 and np.array_equal(x, np.rint(x))):
            raise InputError(
                f"{key} runs from {low:.4g} to {high:.4g}. Save pixels as whole numbers from 0 to 255, "
                "or as fractions from 0 to 1; kernbench normalises them itself."
            )
    return np.ascontiguousarray(x, np.uint8)


def _labels(y: np.ndarray, key: str) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    fractional = y.dtype.kind == "f" and not (np.isfinite(y).all() and np.array_equal(y, np.rint(y)))
    if y.ndim != 1 or fractional:
        raise InputError(f"{key} is {y.dtype} with shape {y.shape}. Give each image one whole number or name.")
    return y
