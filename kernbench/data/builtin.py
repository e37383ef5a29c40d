"""The datasets that have names."""

import contextlib
import math
import sys
from pathlib import Path

import numpy as np
from filelock import FileLock

from kernbench.data.images import Dataset, draw, from_arrays
from kernbench.errors import InputError


class MissingDownload(Exception):
    """A built-in dataset is not on disk, and was not to be downloaded."""


def digits() -> Dataset:
    from sklearn.datasets import load_digits

    source = load_digits()
    images, labels, held = source.images / 16, source.target, draw(source.target, 0.2)
    return from_arrays(images[~held], labels[~held], images[held], labels[held], name="digits")


def from_torchvision(name: str, root: Path, download: bool) -> Dataset:
    from torchvision import datasets

    kinds = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100, "fashion-mnist": datasets.FashionMNIST}
    kind = kinds.get(name, datasets.SVHN)
    folder = root / kind.__name__ / "raw" if name == "fashion-mnist" else root

    def read(download: bool) -> Dataset:
        arrays = []
        for train in (True, False):
            if name == "svhn":  # torchvision turns its label 10 into the digit 0
                part = kind(root, "train" if train else "test", download=download)
            else:
                part = kind(root, train, download=download)
            arrays += [np.asarray(part.data), np.asarray(part.labels if name == "svhn" else part.targets)]
        return from_arrays(arrays[0], arrays[1], arrays[2], arrays[3], name)

    cut_short = []
    if name == "fashion-mnist":  # torchvision checks the other datasets' files, but only that these exist
        unpacked = [folder / file.removesuffix(".gz") for file, _ in kind.resources]
        cut_short = [path for path in unpacked if path.exists() and not _is_whole(path)]
    if not cut_short:
        with contextlib.suppress(RuntimeError):  # torchvision's word for absent or damaged files
            return read(download=False)
        if not download:
            raise MissingDownload
    root.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(root / ".lock"), contextlib.redirect_stdout(sys.stderr):
            for path in cut_short:
                if not _is_whole(path):  # or else another process was unpacking it
                    raise InputError(f"{path} is cut short or damaged. Delete it, and run the command again.")
            return read(download)
    except (OSError, RuntimeError) as error:
        stale = ""
        if name == "svhn":
            urls = [kind.split_list[part][0] for part in ("train", "test")]
        elif name == "fashion-mnist":
            urls = [kind.mirrors[0] + file for file, _ in kind.resources]
        else:
            urls = [kind.url]
            if (root / kind.base_folder).exists():
                stale = f"{root / kind.base_folder} is incomplete or damaged, so delete it. "
        raise InputError(
            f"{name} could not be downloaded ({str(error).splitlines()[0]}). {stale}"
            f"Fetch {' and '.join(urls)} yourself, put it in {folder}, and run the command again."
        ) from None


def _is_whole(path: Path) -> bool:
    """An IDX file of bytes opens with 0, 0, 8 and its number of axes. Their lengths follow, in four bytes each."""
    with path.open("rb") as file:
        magic = file.read(4)
        if magic not in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
            return False
        shape = [int.from_bytes(file.read(4)) for _ in range(magic[3])]
    return path.stat().st_size == 4 + 4 * len(shape) + math.prod(shape)
