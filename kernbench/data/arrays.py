"""Images and labels from arrays in any of the usual arrangements."""

import numpy as np

from kernbench.errors import InputError


def channels_last(x: np.ndarray, key: str, channels: str) -> np.ndarray:
    """A view (N, H, W, C), for which no pixel is read."""
    if x.ndim not in (3, 4) or x.size == 0 or x.dtype.kind not in "uif":
        raise InputError(f"{key} is {x.dtype} with shape {x.shape}. Save images as uint8 (N, H, W) or (N, H, W, C).")
    if x.ndim == 3:
        x = x[..., None]
    elif (channels or _channel_axis(x.shape, key)) == "first":
        x = x.transpose(0, 2, 3, 1)
    return x


def as_images(x: np.ndarray, key: str, channels: str) -> np.ndarray:
    x = channels_last(x, key, channels)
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


def _channel_axis(shape: tuple[int, ...], key: str) -> str:
    """The clues are an end with at most four entries, and a square image. They must point one way."""
    _, first, middle, last = shape
    clues = set()
    if (first <= 4) != (last <= 4):
        clues.add("first" if first <= 4 else "last")
    if (middle == last) != (first == middle):
        clues.add("first" if middle == last else "last")
    if len(clues) != 1:
        raise InputError(
            f"{key} has shape {shape}, which could be (N, C, H, W) with {first} channels or (N, H, W, C) with "
            f"{last} channels. Add `layout: channels-first` or `layout: channels-last` to the suite."
        )
    return clues.pop()


def as_labels(y: np.ndarray, key: str) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    fractional = y.dtype.kind == "f" and not (np.isfinite(y).all() and np.array_equal(y, np.rint(y)))
    if y.ndim != 1 or fractional:
        raise InputError(f"{key} is {y.dtype} with shape {y.shape}. Give each image one whole number or name.")
    return y
