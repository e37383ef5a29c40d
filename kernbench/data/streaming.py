"""Batches from a store that stays on disk, and the choice between that and keeping it on the device."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from kernbench.data.augment import DeviceImages
from kernbench.data.images import Split
from kernbench.data.reader import Reader
from kernbench.data.rows import Images, Rows
from kernbench.data.store import StoredRows
from kernbench.hardware import memory

_MOST_RESIDENT = 1 / 4  # of a device's free memory. The network's needs are not yet known, and streaming costs little.


class ReadBatch(NamedTuple):
    """A `Batch` that brings its pixels, so that a captured or compiled step takes them as an input."""

    indices: Tensor
    pixels: Tensor
    draws: Tensor


def images_for(split: Split, statistics: tuple[Tensor, Tensor], device: torch.device, *more: Any) -> DeviceImages:
    """With `DeviceImages`' arguments."""
    kind = StreamedImages if is_streamed(split.images, device) else DeviceImages
    return kind(split, statistics, device, *more)


def is_streamed(images: Images, device: torch.device) -> bool:
    """On the CPU a store always is. The system's cache then holds what fits, once for all processes."""
    if not isinstance(images, StoredRows):
        return False
    return device.type == "cpu" or math.prod(images.shape) > _MOST_RESIDENT * memory.available(device)


class StreamedImages(DeviceImages):
    """Gives the batches that `DeviceImages` would. Only the labels and an epoch's draws stay on the device."""

    def _place(self, images: Images, device: torch.device) -> Tensor | Rows[Tensor]:
        assert isinstance(images, StoredRows)
        on_cuda = device.type == "cuda"
        self._reader, self._sent = Reader(images, pinned=on_cuda), torch.cuda.Event() if on_cuda else None
        return super()._place(images, torch.device("cpu"))  # a view of the mapping, which no batch is read from

    def _batches(self, order: Tensor, drawn: Tensor, sizes: list[int]) -> Sequence[Sequence[Tensor]]:
        return _Epoch(self, order.split(sizes), super()._batches(order, drawn, sizes))

    def _pixels(self, batch: Sequence[Tensor]) -> Tensor:
        return batch[1]

    def _in_order(self, size: int) -> Iterator[Tensor]:
        return self.read(torch.arange(len(self)).split(size) if len(self) else [])

    def read(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """The pixels on the device, for each tensor of indices on the CPU."""
        with contextlib.closing(self._reader.read(batches)) as buffers:
            for buffer in buffers:
                yield self._send(buffer).expand(-1, *self.shape).contiguous()

    def _send(self, buffer: Tensor) -> Tensor:
        """On the step's own stream. Torch hands out a pinned buffer again only after its copy has finished."""
        if self._sent is None:
            return buffer.to(self.device)
        self._sent.synchronize()  # or the host would run far ahead, and pin a buffer for each step that it queued
        pixels = buffer.to(self.device, non_blocking=True)
        self._sent.record(torch.cuda.current_stream(self.device))
        return pixels


@dataclass(frozen=True, eq=False)
class _Epoch(Sequence[ReadBatch]):
    """Iterating reads ahead, an index reads one batch, and a slice reads nothing."""

    images: StreamedImages
    orders: Sequence[Tensor]
    unread: Sequence[Sequence[Tensor]]

    def __len__(self) -> int:
        return len(self.orders)

    def __iter__(self) -> Iterator[ReadBatch]:
        for pixels, (indices, drawn) in zip(self.images.read(self.orders), self.unread, strict=True):
            yield ReadBatch(indices, pixels, drawn)

    @overload
    def __getitem__(self, which: int) -> ReadBatch: ...
    @overload
    def __getitem__(self, which: slice) -> "_Epoch": ...
    def __getitem__(self, which: int | slice) -> "ReadBatch | _Epoch":
        if isinstance(which, slice):
            return _Epoch(self.images, self.orders[which], self.unread[which])
        (batch,) = _Epoch(self.images, [self.orders[which]], [self.unread[which]])
        return batch
