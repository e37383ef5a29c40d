"""A dataset from an .npz file."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernbench.data.arrays import as_labels, channels_last
from kernbench.data.images import Dataset, from_arrays
from kernbench.data.splits import split_of
from kernbench.errors import InputError

_WORDS = {
    "x": {"x", "image", "img", "data", "input", "feature", "dataset"},
    "y": {"y", "label", "lbl", "target"},
}
_REMEDY = "Write it with numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."


def read_npz(path: Path, channels: str) -> Dataset:
    with _opened(path) as (archive, keys):
        x_train, y_train, x_test, y_test = (archive[key] for key in keys)
    notes = []
    if split_of(keys[2])[0] == "val":
        notes.append(f"the test images are those in {keys[2]}")
    if unread := [key for key in archive.files if key not in keys]:
        notes.append(f"arrays left out: {', '.join(unread)}")
    return from_arrays(x_train, y_train, x_test, y_test, channels=channels, notes=notes)


def peek(path: Path, channels: str) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
    """An image's (H, W, C), and the training and test labels. No pixel is read."""
    with _opened(path) as (archive, keys), archive.zip.open(f"{keys[0]}.npy") as member:
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, kind = read_header(member)
        images = channels_last(np.broadcast_to(np.empty((), kind), shape), "x_train", channels)
        return images.shape[1:], as_labels(archive[keys[1]], "y_train"), as_labels(archive[keys[3]], "y_test")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, list[str]]]:
    """The archive, and its keys for x_train, y_train, x_test and y_test."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            stored = archive.files
            scored = "test" if _found(stored, "y", "test") or not _found(stored, "y", "val") else "val"
            yield archive, [_key(stored, axis, split) for split in ("train", scored) for axis in "xy"]
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read as an .npz of plain arrays ({error}). {_REMEDY}") from None


def _found(stored: list[str], axis: str, split: str) -> list[str]:
    """The keys that name this split and its images (x) or labels (y), such as `x_train` or `trainImages`."""
    if exact := [key for key in stored if key.lower() == f"{axis}_{split}"]:
        return exact
    named = {key: split_of(key) for key in stored}
    return [key for key, (part, rest) in named.items() if part == split and rest.removesuffix("s") in _WORDS[axis]]


def _key(stored: list[str], axis: str, split: str) -> str:
    found = _found(stored, axis, split)
    if not found:
        raise InputError(f"it has no {axis}_{split}, only {', '.join(stored) or 'nothing'}. {_REMEDY}")
    if len(found) > 1:
        raise InputError(f"its {axis}_{split} could be {' or '.join(found)}. {_REMEDY}")
    return found[0]
