"""A dataset from an .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from kernbench.data.images import Dataset, from_arrays
from kernbench.data.splits import split_of
from kernbench.errors import InputError

_WORDS = {
    "x": {"x", "image", "img", "data", "input", "feature", "dataset"},
    "y": {"y", "label", "lbl", "target"},
}
_REMEDY = "Write it with numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."


def read_npz(path: Path, channels: str) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            stored = archive.files
            scored = "test" if _found(stored, "y", "test") or not _found(stored, "y", "val") else "val"
            keys = [_key(stored, axis, split) for split in ("train", scored) for axis in "xy"]
            x_train, y_train, x_test, y_test = (archive[key] for key in keys)
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read as an .npz of plain arrays ({error}). {_REMEDY}") from None
    notes = []
    if scored == "val":
        notes.append(f"the test images are those in {keys[2]}")
    if unread := [key for key in stored if key not in keys]:
        notes.append(f"arrays left out: {', '.join(unread)}")
    return from_arrays(x_train, y_train, x_test, y_test, channels=channels, notes=notes)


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
