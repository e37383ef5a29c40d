"""Running out of memory as an error that can be reported, instead of being killed for it."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import psutil
import torch

from kernbench.errors import InputError


def available(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def require(size: int, device: torch.device, what: str) -> None:
    if size > (free := available(device)):
        raise InputError(
            f"{what} needs at least {size / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free. Use a smaller one."
        )


@contextlib.contextmanager
def capped(device: torch.device) -> Iterator[None]:
    """Linux grants more memory than it has, and kills the process that uses it. Make it refuse instead."""
    if sys.platform != "linux" or device.type != "cpu":
        yield
        return
    process = psutil.Process()
    soft, hard = process.rlimit(psutil.RLIMIT_DATA)
    cap = process.memory_info().data + int(0.9 * available(device))
    process.rlimit(psutil.RLIMIT_DATA, (cap if soft == psutil.RLIM_INFINITY else min(cap, soft), hard))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_DATA, (soft, hard))


def ran_out(error: Exception) -> bool:
    text = str(error)
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in text or "bad_alloc" in text


def peak_megabytes(function: Callable[[], object], device: torch.device) -> float | None:
    """Call the function. On CUDA, returns the most that it held at once; the CPU keeps no such count."""
    if device.type != "cuda":
        function()
        return None
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    function()
    return (torch.cuda.max_memory_allocated(device) - before) / 1e6
