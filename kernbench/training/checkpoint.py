"""A run's state between epochs, and when to save it."""

import json
import logging
import time
import zlib
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from kernbench.runs import store
from kernbench.runs.record import Record

MOST_LOST_SECONDS = 60
_COST_SHARE = 0.01
log = logging.getLogger(__name__)


def write_tensors(path: Path, tensors: dict[str, Tensor], record: Record | None = None) -> None:
    # Copies, as safetensors refuses weights that are tied.
    plain = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, tensor in tensors.items()
    }
    text = json.dumps(record.as_json()) if record else ""
    metadata = {"record": text, "crc32": _checksum(plain, text)} if record else None
    store.write(path, safetensors.torch.save(plain, metadata))


def _checksum(tensors: dict[str, Tensor], text: str) -> str:
    value = zlib.crc32(text.encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].numpy().data, value)
    return str(value)


def read(folder: Path) -> tuple[dict[str, Tensor], Record] | None:
    """None if there is no sound checkpoint. Starting again then leads to the same result."""
    path = folder / store.CHECKPOINT
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copies: a tensor would keep the file mapped, and Windows cannot replace a mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        if metadata.get("crc32") == _checksum(tensors, metadata.get("record", "")):
            return tensors, Record.from_json(json.loads(metadata["record"]), path)
    except safetensors.SafetensorError:
        pass
    log.warning("%s is damaged, so the run starts again from its first epoch", path)
    return None


class Checkpoints:
    """Saves as often as 1% of the time allows, and always before more than a minute is at stake."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.cost = folder, 0.0
        self.saved_at = self.asked_at = time.monotonic()

    def after_epoch(self, state: dict[str, Tensor], record: Record) -> None:
        now = time.monotonic()
        at_stake, epoch = now - self.saved_at, now - self.asked_at
        if at_stake * _COST_SHARE >= self.cost or at_stake + epoch > MOST_LOST_SECONDS:
            write_tensors(self.folder / store.CHECKPOINT, state, record)
            store.save(self.folder, record)
            self.saved_at = time.monotonic()
            self.cost = self.saved_at - now
        self.asked_at = time.monotonic()
