"""Reading a store's images into buffers, on threads that work ahead of their use."""

import collections
import contextlib
import queue
import weakref
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from io import FileIO

import numpy as np
import torch
from torch import Tensor

from kernbench.data.store import StoredRows
from kernbench.errors import RunError

_AHEAD = 2  # batches, beyond the one in use
_THREADS = 8  # as a disk is fast only with several requests at once
_IMAGES_A_TASK = 32  # few, so that the threads share a batch and stop soon


class Reader:
    """Not through the mapping, where a page fault reads its neighbours too, and a failed one kills the process.

    The file stays open, so a store that is deleted or replaced can still be read. The threads only fill buffers that
    they are given. They never call the device, and none outlives its pass.
    """

    def __init__(self, images: StoredRows, pinned: bool) -> None:
        self._rows, self._pinned, pixels = images.rows, pinned, images.store.pixels
        self._path, self._offset, self._shape = images.store.path, pixels.offset, pixels.shape[1:]
        self._files: queue.SimpleQueue[FileIO] = queue.SimpleQueue()  # one a thread, as each has a position
        opened = contextlib.ExitStack()
        weakref.finalize(self, opened.close)
        try:
            for _ in range(_THREADS):
                self._files.put(opened.enter_context(FileIO(str(pixels.filename))))
        except OSError as error:
            raise self._failure(error.strerror) from None

    def read(self, batches: Iterable[Tensor]) -> Generator[Tensor, None, None]:
        """The pixels for each tensor of indices, each in a new buffer."""
        pool = ThreadPoolExecutor(_THREADS, "kernbench-reader")
        pending: collections.deque[tuple[Tensor, list[Future[None]]]] = collections.deque()
        try:
            for indices in batches:
                pending.append(self._start(pool, self._rows[indices.numpy()]))
                if len(pending) > _AHEAD:
                    yield _finished(*pending.popleft())
            while pending:
                yield _finished(*pending.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _start(self, pool: ThreadPoolExecutor, rows: np.ndarray) -> tuple[Tensor, list[Future[None]]]:
        buffer = torch.empty(len(rows), *self._shape, dtype=torch.uint8, pin_memory=self._pinned)
        parts = [slice(start, start + _IMAGES_A_TASK) for start in range(0, len(rows), _IMAGES_A_TASK)]
        flat = buffer.numpy().reshape(len(rows), -1)
        return buffer, [pool.submit(self._fill, flat[part], rows[part].tolist()) for part in parts]

    def _fill(self, images: np.ndarray, rows: list[int]) -> None:
        file = self._files.get()
        try:
            for image, row in zip(images, rows, strict=True):
                file.seek(self._offset + row * len(image))
                missing = image.data
                while missing:
                    if not (count := file.readinto(missing)):
                        raise self._failure("it is cut short")
                    missing = missing[count:]
        except OSError as error:
            raise self._failure(error.strerror) from None
        finally:
            self._files.put(file)

    def _failure(self, cause: str | None) -> RunError:
        return RunError(
            f"the decoded images in {self._path} cannot be read ({cause}). "
            "Run the command again, which decodes them anew if need be, and resumes."
        )


def _finished(buffer: Tensor, tasks: list[Future[None]]) -> Tensor:
    for task in tasks:
        task.result()
    return buffer
