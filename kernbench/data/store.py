"""Resized images on disk, which are written once and then memory-mapped.

A source has a home, `decoded/NAME-HASH/`. A store in it is a folder `VERSION-SIZE/`, which has that name only
when whole. Its `pixels.npy` is (N, size, size, C) uint8, with the training images first.
"""

import contextlib
import hashlib
import json
import logging
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from kernbench.errors import InputError
from kernbench.runs.names import slug

FORMAT = 1  # raise it when the same source would give other pixels
_PIXELS, _MARKS, _FACTS, _LOCK = "pixels.npy", "marks.npy", "facts.json", "lock"
log = logging.getLogger(__name__)


class Stored(NamedTuple):
    """`marks` has a hash of each image. `facts` are whatever else its writer wants back."""

    pixels: np.ndarray
    marks: np.ndarray
    facts: dict[str, Any]


class Slots(NamedTuple):
    """The pixels of a store that is being written. Any thread or process may fill any of them."""

    path: Path
    offset: int
    shape: tuple[int, ...]

    def write(self, row: int, pixels: np.ndarray) -> None:
        """One image or several, from that row on. Not through a mapping, where a full disk would kill the process."""
        with self.path.open("r+b") as file:
            file.seek(self.offset + row * math.prod(self.shape[1:]))
            file.write(pixels.tobytes())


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
        self.home = data_dir / "decoded" / f"{slug(Path(source).name)}-{hashed([source, reading])[:12]}"
        self.version, self.size = hashed(version), size
        self.path = self.home / f"{self.version}-{size}"

    def read(self) -> Stored | None:
        """None if it is absent or damaged. It takes no lock, so the data folder may be read-only."""
        try:
            facts = json.loads((self.path / _FACTS).read_bytes())
            return Stored(np.load(self.path / _PIXELS, mmap_mode="r"), np.load(self.path / _MARKS), facts)
        except (FileNotFoundError, EOFError, ValueError):
            return None

    def write(self, count: int, channels: int, fill: Fill) -> Stored:
        """Unless another process does so first. `fill` writes the pixels, and returns the marks and the facts."""
        with self._locked():
            if stored := self.read():
                return stored
            self._clear()
            shape = count, self.size, self.size, channels
            self._require_room(math.prod(shape))
            draft = self.home / f"partial-{uuid.uuid4().hex}"  # unknown to any worker that outlived a killed pass
            try:
                draft.mkdir()
                _fill(draft, shape, fill)
                draft.rename(self.path)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            log.info("stored %s images in %s (%s)", f"{count:,}", self.path, _in_words(math.prod(shape)))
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
        """All but this version's other sizes. A process that has a store mapped keeps it."""
        for path in self.home.iterdir():
            if path.is_dir() and (path == self.path or not path.name.startswith(self.version)):
                shutil.rmtree(path, ignore_errors=path != self.path)

    def _require_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.home).free):
            raise InputError(
                f"at image_size {self.size} its images take {_in_words(size)}, and {self.home.parent} has "
                f"{_in_words(free)} free. Use a smaller image_size, or a --data-dir with more room."
            )


def _fill(folder: Path, shape: tuple[int, ...], fill: Fill) -> None:
    with (folder / _PIXELS).open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        slots = Slots(folder / _PIXELS, file.tell(), shape)
    marks, facts = fill(slots)
    np.save(folder / _MARKS, marks)
    (folder / _FACTS).write_text(json.dumps(facts))
    for path in folder.iterdir():  # or a power cut could leave the name without the content
        with path.open("r+b") as written:
            os.fsync(written.fileno())


def _in_words(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
