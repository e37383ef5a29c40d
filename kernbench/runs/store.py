"""Runs on disk: a folder each, with `run.json`, and a checkpoint or the final weights."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernbench.errors import InputError
from kernbench.runs.settings import Job

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 1
RECORD, CHECKPOINT, WEIGHTS = "run.json", "checkpoint.safetensors", "weights.safetensors"
DONE = ("finished", "diverged")  # the other states are pending, running and failed
HARDWARE = ("device", "processor", "threads", "precision")  # times compare only where these agree
_FIELDS = {"label": str, "order": int, "dataset": str, "state": str, "settings": dict, "epochs": list}

Record = dict[str, Any]


def new_record(job: Job) -> Record:
    return {
        "format": FORMAT,
        "label": job.label,
        "order": job.order,
        "dataset": job.dataset_name,
        "state": "pending",
        "error": None,
        "settings": job.settings.as_json(),
        "environments": [],  # more than one if the run was resumed elsewhere
        "eager": None,  # why the step ran outside a CUDA graph
        "geometry": None,
        "epochs": [],
    }


def read(folder: Path) -> Record | None:
    path = folder / RECORD
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        record = None
    version = record.get("format") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, and this kernbench reads up to {FORMAT}. Upgrade it.")
    if version != FORMAT or not all(isinstance(record.get(key), kind) for key, kind in _FIELDS.items()):
        raise InputError(f"{path} is damaged, or is not a run's record. Restore it, or move its folder away.")
    return record


def record_of(job: Job) -> Record:
    """The job's stored record, or else that of a run not yet begun."""
    return read(job.folder) or new_record(job)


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
    write(folder / RECORD, json.dumps(finite(record), indent=1, allow_nan=False).encode())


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

    if record["state"] != "running":
        return record["state"]
    try:
        with lock(folder).acquire(timeout=0):
            return "interrupted"
    except (Timeout, PermissionError):
        return "running"
