"""A run's state between epochs or steps, and when to save it."""

import itertools
import json
import logging
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from kernbench.hardware.streams import synchronize
from kernbench.hardware.team import ALONE, Team
from kernbench.runs import store
from kernbench.runs.record import Record

MOST_LOST_SECONDS = 60
_COST_SHARE = 0.01
_LOOKS, _GROWTH = 12, 4  # looks at the clock in that minute, and how fast the stride between them may grow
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
    """The furthest sound checkpoint, if any. An earlier one, or starting again, leads to the same result."""
    sound = filter(None, map(_read, store.checkpoints(folder)))
    return max(sound, key=lambda saved: saved[1].progress, default=None)


def _read(path: Path) -> tuple[dict[str, Tensor], Record] | None:
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copies: a tensor would keep the file mapped, and Windows cannot replace a mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        if metadata.get("crc32") == _checksum(tensors, metadata.get("record", "")):
            return tensors, Record.from_json(json.loads(metadata["record"]), path)
    except safetensors.SafetensorError:
        pass
    log.warning("%s is damaged, so the run goes back to another checkpoint, or else to its start", path)
    return None


class Checkpoints:
    """Saves before more than a minute is at stake, and between epochs also as often as 1% of the time allows.

    In a team, only the leader writes.
    """

    def __init__(self, folder: Path, team: Team = ALONE) -> None:
        self.folder, self.team, self.cost = folder, team, 0.0
        self.saved_at = self.asked_at = time.monotonic()

    def after_epoch(self, state: dict[str, Tensor], record: Record) -> None:
        now = time.monotonic()
        at_stake, epoch = now - self.saved_at, now - self.asked_at
        if self.team.leads and (at_stake * _COST_SHARE >= self.cost or at_stake + epoch > MOST_LOST_SECONDS):
            self._save(store.CHECKPOINT, state, record)
            (self.folder / store.MID_EPOCH).unlink(missing_ok=True)
        self.asked_at = time.monotonic()

    def due(self, device: torch.device) -> Iterator[bool]:
        """Ask after each step of one epoch whether it is time for `within_epoch`.

        The host runs ahead of the device, so reading the clock means waiting for it, and in a team for the leader's
        word. That is done only once in a stride of steps, which grows until it takes a few seconds.
        """
        stride, looked_at = 1, time.monotonic()
        while True:
            yield from itertools.repeat(False, stride - 1)
            synchronize(device)
            now = time.monotonic()
            a_step = max(now - max(looked_at, self.saved_at), 1e-6) / stride
            stride = max(1, min(_GROWTH * stride, int(MOST_LOST_SECONDS / _LOOKS / a_step)))
            stride, is_due = self.team.agreed((stride, now - self.saved_at + stride * a_step > MOST_LOST_SECONDS))
            looked_at = now
            yield is_due

    def within_epoch(self, state: dict[str, Tensor], record: Record) -> None:
        if self.team.leads:
            self._save(store.MID_EPOCH, state, record)

    def _save(self, name: str, state: dict[str, Tensor], record: Record) -> None:
        start = time.monotonic()
        write_tensors(self.folder / name, state, record)
        store.save(self.folder, record)
        self.saved_at = time.monotonic()
        self.cost = self.saved_at - start
