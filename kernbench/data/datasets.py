"""Loading a dataset by its name or path."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from kernbench.data import builtin
from kernbench.data.folders import read_folder, read_photos
from kernbench.data.images import Dataset, from_store
from kernbench.data.npz import read_npz
from kernbench.data.resized import resized
from kernbench.data.store import Store, stamp, with_digest
from kernbench.errors import InputError, unknown
from kernbench.runs.names import DATASETS


def load(
    source: str, data_dir: Path, download: bool = True, layout: tuple[str, ...] = (), image_size: int | None = None
) -> Dataset:
    """`source` is a built-in name or an absolute path. `layout` is the suite's key, for data with two readings.

    With `image_size`, the images are squares of that side, mapped from a store under `data_dir`.
    """
    path, data_dir = Path(source), data_dir.resolve()
    version = None if source in DATASETS else stamp(locate(source))
    with naming(source):
        if image_size is None:
            return _kept(source, data_dir, download, layout, version)
        if source not in DATASETS and path.is_dir():
            return read_photos(path, "classes" in layout, image_size, data_dir)
        store = Store(data_dir, source, channel_end(layout), [version], image_size)
        return resized(store, lambda: _read(source, data_dir, download, layout))


def load_planned(source: str, data_dir: Path, layout: tuple[str, ...], image_size: int | None, digest: str) -> Dataset:
    """As `load`, but a store that has this digest is taken without listing the source, of perhaps a million files."""
    if image_size:
        for reading in ("classes" in layout, channel_end(layout)):  # of a folder, and of arrays
            if stored := with_digest(data_dir.resolve(), source, reading, image_size, digest):
                return from_store(stored)
    return load(source, data_dir, layout=layout, image_size=image_size)


def locate(source: str) -> Path:
    if not (path := Path(source)).exists():
        raise InputError(f"there is no file or folder {path}, and an {unknown('dataset', path.name, DATASETS)}")
    return path


@contextlib.contextmanager
def naming(source: str) -> Iterator[None]:
    """Leads a message with the path that it is about."""
    try:
        yield
    except InputError as error:
        if source in DATASETS:
            raise
        raise InputError(f"{source}: {error}") from None


@functools.lru_cache(maxsize=2)
def _kept(source: str, data_dir: Path, download: bool, layout: tuple[str, ...], version: object) -> Dataset:
    return _read(source, data_dir, download, layout)


def _read(source: str, data_dir: Path, download: bool, layout: tuple[str, ...]) -> Dataset:
    if source == "digits":
        return builtin.digits()
    if source in DATASETS:
        return builtin.from_torchvision(source, data_dir, download)
    if Path(source).is_dir():
        return read_folder(Path(source), "classes" in layout)
    return read_npz(Path(source), channel_end(layout))


def channel_end(layout: tuple[str, ...]) -> str:
    return next((end for end in ("first", "last") if f"channels-{end}" in layout), "")
