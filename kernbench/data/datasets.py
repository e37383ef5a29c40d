"""Loading a dataset by its name or path."""

import contextlib
import functools
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
from filelock import FileLock

from kernbench.data.folders import read_folder
from kernbench.data.images import Dataset, Split, divide, from_arrays
from kernbench.errors import InputError, unknown
from kernbench.runs.names import DATASETS

_KEYS = ("x_train", "y_train", "x_test", "y_test")


class MissingDownload(Exception):
    """A built-in dataset is not on disk, and was not to be downloaded."""


def load(source: str, data_dir: Path, download: bool = True) -> Dataset:
    """`source` is a built-in name or an absolute path."""
    edited = None if source in DATASETS or not Path(source).exists() else Path(source).stat().st_mtime_ns
    return _load(source, data_dir.resolve(), download, edited)


@functools.lru_cache(maxsize=2)
def _load(source: str, data_dir: Path, download: bool, edited: int | None) -> Dataset:
    if source == "digits":
        return _digits()
    if source in DATASETS:
        return _from_torchvision(source, data_dir, download)
    path = Path(source)
    if not path.exists():
        raise InputError(f"there is no file or folder {path}, and an {unknown('dataset', path.name, DATASETS)}")
    try:
        if path.is_dir():
            return read_folder(path)
        return _from_npz(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    rest, held = divide(Split(digits.images / 16, digits.target), 0.2)
    return from_arrays(*rest, *held, name="digits")


def _from_npz(path: Path) -> Dataset:
    remedy = "Write it with numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            stored = {key.lower(): key for key in archive.files}
            arrays = {key: archive[stored[key]] for key in _KEYS if key in stored}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read as an .npz of plain arrays ({error}). {remedy}") from None
    if missing := [key for key in _KEYS if key not in stored]:
        raise InputError(f"it has no {missing[0]}, only {', '.join(stored.values()) or 'nothing'}. {remedy}")
    return from_arrays(name="", **arrays)


def _from_torchvision(name: str, root: Path, download: bool) -> Dataset:
    from torchvision import datasets

    kinds = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100, "fashion-mnist": datasets.FashionMNIST}
    kind = kinds.get(name, datasets.SVHN)

    def read(download: bool) -> Dataset:
        arrays = []
        for train in (True, False):
            if name == "svhn":  # torchvision turns its label 10 into the digit 0
                part = kind(root, "train" if train else "test", download=download)
            else:
                part = kind(root, train, download=download)
            arrays += [np.asarray(part.data), np.asarray(part.labels if name == "svhn" else part.targets)]
        return from_arrays(arrays[0], arrays[1], arrays[2], arrays[3], name)

    with contextlib.suppress(RuntimeError):  # torchvision's word for absent or damaged files
        return read(download=False)
    if not download:
        raise MissingDownload
    root.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(root / ".lock"), contextlib.redirect_stdout(sys.stderr):
            return read(download=True)
    except (OSError, RuntimeError) as error:
        if name == "svhn":
            urls, folder = [kind.split_list[part][0] for part in ("train", "test")], root
        elif name == "fashion-mnist":
            urls, folder = ([kind.mirrors[0] + file for file, _ in kind.resources], root / kind.__name__ / "raw")
        else:
            urls, folder = [kind.url], root
        raise InputError(
            f"{name} could not be downloaded ({str(error).splitlines()[0]}). "
            f"Fetch {' and '.join(urls)} yourself, put it in {folder}, and run the command again."
        ) from None
