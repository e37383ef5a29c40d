"""Resized images on disk, which are written once and then memory-mapped.

A source has a home, `decoded/NAME-HASH/`. A store in it is a folder `VERSION-SIZE/`, which has that name only
when whole. Its `pixels.npy` is (N, size, size, C) uint8, with the training images first. Its `levels.npy` is
(N, C, 256), each image's histogram. Those add up to the exact statistics of any choice of images.
"""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from kernbench.data.levels import LEVELS, histogram
from kernbench.data.rows import Rows
from kernbench.errors import InputError
from kernbench.runs.names import slug

FORMAT = 1  # raise it when the same source would give other pixels
_PIXELS, _LEVELS, _MARKS, _FACTS, _LOCK = "pixels.npy", "levels.npy", "marks.npy", "facts.json", "lock"
log = logging.getLogger(__name__)


class Stored(NamedTuple):
    """`marks` has a hash of each image. `facts` are whatever else its writer wants back."""

    path: Path
    pixels: np.memmap
    levels: np.memmap
    marks: np.ndarray
    facts: dict[str, Any]

    def split(self, count: int) -> tuple["StoredRows", "StoredRows"]:
        """The first `count` images, and the others."""
        pixels, rows = np.asarray(self.pixels), np.arange(len(self.pixels))
        return StoredRows(pixels, rows[:count], self), StoredRows(pixels, rows[count:], self)


@dataclass(frozen=True, eq=False)
class StoredRows(Rows[np.ndarray]):
    """Images of a store, which knows enough of each that most questions need none of their pixels."""

    store: Stored


class _Draft(NamedTuple):
    """An array file that is being written. Not through a mapping, where a full disk would kill the process."""

    path: Path
    offset: int
    dtype: np.dtype

    def write(self, rows: Iterable[int], entries: Iterable[np.ndarray]) -> None:
        with self.path.open("r+b") as file:
            for row, entry in zip(rows, entries, strict=True):
                content = np.ascontiguousarray(entry, self.dtype).data
                file.seek(self.offset + row * content.nbytes)
                file.write(content)


class Slots(NamedTuple):
    """The images of a store that is being written. Any thread or process may fill any of them."""

    shape: tuple[int, ...]
    pixels: _Draft
    levels: _Draft

    def write(self, rows: Sequence[int], images: np.ndarray) -> None:
        self.pixels.write(rows, images)
        self.levels.write(rows, map(histogram, images))


Fill = Callable[[Slots], tuple[np.ndarray, dict[str, Any]]]


def hashed(parts: Iterable[object]) -> str:
    """Of plain numbers, texts and tuples."""
    digest = hashlib.sha256(ascii(FORMAT).encode())
    for part in parts:
        digest.update(ascii(part).encode() + b"\n")
    return digest.hexdigest()[:24]


def stamp(path: Path) -> tuple[str, int, int, int]:
    """What an edit changes, even one that puts the file's date back."""
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Store:
    """`reading` is how `source` is read, and `version` changes whenever the source does."""

    def __init__(self, data_dir: Path, source: str, reading: object, version: Iterable[object], size: int) -> None:
        self.home = _home(data_dir, source, reading)
        self.version, self.size = hashed(version), size
        self.path = self.home / f"{self.version}-{size}"

    def read(self) -> Stored | None:
        return _read(self.path)

    def write(self, count: int, channels: int, fill: Fill) -> Stored:
        """Unless another process does so first. `fill` writes the pixels, and returns the marks and the facts."""
        with self._locked():
            if stored := self.read():
                return stored
            self._clear()
            shape = count, self.size, self.size, channels
            size = count * channels * (self.size**2 + LEVELS * _counter(shape).itemsize)
            self._require_room(size)
            draft = self.home / f"partial-{uuid.uuid4().hex}"  # unknown to any worker that outlived a killed pass
            try:
                draft.mkdir()
                _fill(draft, shape, fill)
                draft.rename(self.path)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            log.info("stored %s images in %s (%s)", f"{count:,}", self.path, _in_words(size))
            stored = self.read()
            assert stored, "nothing removes a store without the lock"
            return stored

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.home.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.home / _LOCK)
        try:
            held = lock.acquire(timeout=2)
        except filelock.Timeout:
            log.info("waiting for another process that is decoding these images into %s", self.home)
            held = lock.acquire()
        with held:
            yield

    def _clear(self) -> None:
        """All but this version's other sizes. A process that has a store open keeps it."""
        for path in self.home.iterdir():
            if path.is_dir() and (path == self.path or not path.name.startswith(self.version)):
                shutil.rmtree(path, ignore_errors=path != self.path)

    def _require_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.home).free):
            raise InputError(
                f"at image_size {self.size} its images take {_in_words(size)}, and {self.home.parent} has "
                f"{_in_words(free)} free. Use a smaller image_size, or a --data-dir with more room."
            )


def with_digest(data_dir: Path, source: str, reading: object, size: int, digest: str) -> Stored | None:
    """The source's store that has this `digest` among its facts, whatever has become of the source itself."""
    stores = map(_read, _home(data_dir, source, reading).glob(f"*-{size}"))
    return next((stored for stored in stores if stored and stored.facts["digest"] == digest), None)


def _home(data_dir: Path, source: str, reading: object) -> Path:
    return data_dir / "decoded" / f"{slug(Path(source).name)}-{hashed([source, reading])[:12]}"


def _read(path: Path) -> Stored | None:
    """None if it is absent or damaged. It takes no lock, so the data folder may be read-only."""
    try:
        pixels, levels = (np.load(path / name, mmap_mode="r") for name in (_PIXELS, _LEVELS))
        return Stored(path, pixels, levels, np.load(path / _MARKS), json.loads((path / _FACTS).read_bytes()))
    except (FileNotFoundError, EOFError, ValueError):
        return None


def _counter(shape: tuple[int, ...]) -> np.dtype:
    """The narrowest type that can count an image's pixels."""
    return np.min_scalar_type(shape[1] * shape[2])


def _draft(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> _Draft:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        return _Draft(path, file.tell(), dtype)


def _fill(folder: Path, shape: tuple[int, ...], fill: Fill) -> None:
    pixels = _draft(folder / _PIXELS, shape, np.dtype(np.uint8))
    levels = _draft(folder / _LEVELS, (shape[0], shape[3], LEVELS), _counter(shape))
    marks, facts = fill(Slots(shape, pixels, levels))
    np.save(folder / _MARKS, marks)
    (folder / _FACTS).write_text(json.dumps(facts))
    for path in folder.iterdir():  # or a power cut could leave the name without the content
        with path.open("r+b") as written:
            os.fsync(written.fileno())


def _in_words(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
