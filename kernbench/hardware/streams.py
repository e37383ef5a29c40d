"""Work on a device: waiting for it, timing it, running it side by side, and recording it as a CUDA graph."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

Capture = Callable[[Callable[[], None]], Callable[[], None]]  # records a function, and returns its replay

_WIDEST = 8  # streams in a fork; each keeps a workspace for its products


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def seconds_a_call(function: Callable[[], object], calls: int, device: torch.device) -> float:
    """The mean over so many calls in a row, including the work that they queue on the device. Never 0."""
    synchronize(device)
    start = time.perf_counter()
    for _ in range(calls):
        function()
    synchronize(device)
    return max(time.perf_counter() - start, 1e-6) / calls


def capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


@functools.cache
def _stream(device: torch.device, name: str, index: int) -> Any:
    return torch.get_device_module(device).Stream(device)


class Fork:
    """Branches that each follow all work queued so far, and run beside each other and what is queued next.

    Nothing that a branch reads may be freed or changed before `join`, and nothing that it makes may be read.
    Forks within one another need different names. If it is not `wanted`, branches run in turn.
    """

    def __init__(self, name: str, device: torch.device, wanted: bool) -> None:
        self._name, self._device, self._wanted = name, device, wanted
        self._branches: list[Any] = []

    def branch(self) -> contextlib.AbstractContextManager[object]:
        if not self._wanted:
            return contextlib.nullcontext()
        module = torch.get_device_module(self._device)
        stream = _stream(self._device, self._name, len(self._branches) % _WIDEST)
        stream.wait_stream(module.current_stream(self._device))
        self._branches.append(stream)
        return module.stream(stream)

    def join(self) -> None:
        while self._branches:
            torch.get_device_module(self._device).current_stream(self._device).wait_stream(self._branches.pop())

    def __enter__(self) -> "Fork":
        return self

    def __exit__(self, *failure: object) -> None:
        self.join()


def capture_cuda(function: Callable[[], None]) -> Callable[[], None]:
    """On the current device. The function also runs once, to do its one-off work."""
    graph = torch.cuda.CUDAGraph()
    with Fork("capture", torch.device("cuda", torch.cuda.current_device()), True) as fork, fork.branch():
        function()
        # Other threads, such as a DataLoader's, may go on using the device meanwhile.
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
            function()
    return graph.replay


@contextlib.contextmanager
def never_waiting(device: torch.device) -> Iterator[None]:
    """Make a wait for the GPU an error. It would break a capture halfway, and this finds it cleanly."""
    if device.type != "cuda":
        yield
        return
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
