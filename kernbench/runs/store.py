"""Runs on disk: a folder each, with `run.json`, and a checkpoint or the final weights."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernbench.errors import InputError
from kernbench.runs.job import Job
from kernbench.runs.record import Record

if TYPE_CHECKING:
    from filelock import BaseFileLock

RECORD, CHECKPOINT, WEIGHTS = "run.json", "checkpoint.safetensors", "weights.safetensors"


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
    """Every run in or under the folders, by its own folder."""
    records = {}
    for root in roots:
        found = sorted(Path(folder) for folder, _, names in os.walk(root) if RECORD in names)
        if not found:
            raise InputError(f"there are no runs in {root}. Give a folder that `kernbench train` wrote.")
        records.update({folder: record for folder in found if (record := read(folder))})
    return records


def save(folder: Path, record: Record) -> None:
    write(folder / RECORD, json.dumps(finite(record.as_json()), indent=1, allow_nan=False).encode())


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


def lock(folder: Path) -> "BaseFileLock":
    """Held while a run is trained. The operating system releases it when its holder dies."""
    from filelock import FileLock

    return FileLock(folder / ".lock")


def state(folder: Path, record: Record) -> str:
    """The record's state, but `interrupted` where it says running and no process is at work."""
    from filelock import Timeout

    if record.state != "running":
        return record.state
    try:
        with lock(folder).acquire(timeout=0):
            return "interrupted"
    except (Timeout, PermissionError):
        return "running"
