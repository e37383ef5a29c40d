"""Runs on disk: a folder each, with `run.json`, and a checkpoint or the final weights."""

import contextlib
import errno
import json
import logging
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kernbench.errors import InputError
from kernbench.runs.job import Job
from kernbench.runs.record import Record

RECORD, CHECKPOINT, WEIGHTS = "run.json", "checkpoint.safetensors", "weights.safetensors"
MID_EPOCH = "mid-epoch.safetensors"  # not CHECKPOINT, which earlier releases take for the end of an epoch
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
log = logging.getLogger(__name__)


def read(folder: Path) -> Record | None:
    path = folder / RECORD
    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        stored = None
    return Record.from_json(stored, path)


def record_of(job: Job) -> Record:
    """The job's stored record, or else that of a run not yet begun."""
    return read(job.folder) or Record.pending(job)


def records_of(jobs: Iterable[Job]) -> dict[Path, Record]:
    return {job.folder: record_of(job) for job in jobs}


def scan(roots: Iterable[Path]) -> dict[Path, Record]:
    """Every run in or under the folders, once, by its own folder."""
    folders: dict[Path, Path] = {}
    try:
        for root in roots:
            found = _run_folders(root) if root.is_dir() else {}
            if not found:
                raise InputError(f"there are no runs in {root}. Give a folder that `kernbench train` wrote.")
            for real in sorted(found, key=found.__getitem__):
                folders.setdefault(real, found[real])
        return {folder: record for folder in folders.values() if (record := read(folder))}
    except PermissionError as error:
        raise InputError(
            f"{error.filename} cannot be read, so runs may be missing. Mend its permissions, or name the other folders."
        ) from None


def _run_folders(root: Path) -> dict[Path, Path]:
    """By real path. Links are followed last, and never to a folder above the root, which holds other studies."""
    found, seen = {}, set(root.resolve().parents)
    plain = [(root, root.resolve())]
    linked: list[tuple[Path, Path]] = []
    while plain or linked:
        folder, real = (plain or linked).pop()
        if real in seen:
            continue
        seen.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name, reverse=True):
            if entry.is_symlink() and not Path(entry).exists():
                log.warning("warning: %s is a broken link, so any runs behind it are left out", entry.path)
            elif entry.name == RECORD and entry.is_file():
                found[real] = folder
            elif entry.is_dir() and entry.is_symlink():
                linked.append((folder / entry.name, (folder / entry.name).resolve()))
            elif entry.is_dir():
                plain.append((folder / entry.name, real / entry.name))
    return found


def save(folder: Path, record: Record) -> None:
    write(folder / RECORD, json.dumps(finite(record.as_json()), indent=1, allow_nan=False).encode())


def checkpoints(folder: Path) -> list[Path]:
    return [path for path in (folder / CHECKPOINT, folder / MID_EPOCH) if path.exists()]


def clear_checkpoints(folder: Path) -> None:
    for path in checkpoints(folder):
        path.unlink()


def finite(value: Any) -> Any:
    """The value with None for every NaN and infinity in it, as strict JSON needs."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write(path: Path, content: bytes) -> None:
    """Replace the file whole, or leave it as it was. The caller holds the folder's lock."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def lock(folder: Path, timeout: float = -1) -> Iterator[None]:
    """Held while a run is trained. The operating system releases it when its holder dies, as no marker file would be.

    Raises filelock's Timeout if another process holds it for `timeout` seconds; -1 waits for ever.
    """
    from filelock import FileLock

    guard = FileLock(folder / ".lock", fallback_to_soft=False)
    try:
        guard.acquire(timeout=timeout)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        raise InputError(
            f"the file system of {folder.parent} does not support flock, which keeps two processes off one run. "
            "Give --out a folder on one that does, or have it mounted with flock."
        ) from None
    try:
        yield
    finally:
        guard.release()


def state(folder: Path, record: Record) -> str:
    """The record's state, but `interrupted` where it says running and no process is at work."""
    if record.state != "running":
        return record.state
    try:
        with lock(folder, timeout=0):
            return "interrupted"
    except (OSError, InputError):  # it is held, or cannot be tried from here
        return "running"
