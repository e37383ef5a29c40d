"""Running out of memory as an error that can be reported, instead of being killed for it."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import psutil
import torch

from kernbench.errors import InputError
from kernbench.hardware import limits

RAN_OUT = "out of memory. Use a smaller model, batch or shape, or more memory (--memory-gb on Slurm)."


def available(device: torch.device) -> int:
    """On CUDA, with what torch has cached. On the CPU, within the limits of a container, a job or `ulimit`."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    room = [psutil.virtual_memory().available, *limits.group_room()]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(max(0, limit - size))
    return min(room)


def require(size: int, device: torch.device, what: str) -> None:
    if size > (free := available(device)):
        raise InputError(
            f"{what} needs at least {size / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB are free. "
            "Use a smaller one."
        )


def require_model(make: Callable[[], torch.nn.Module], copies: int, device: torch.device, name: str) -> None:
    """Before it is built: room for `copies` of its weights, such as 3 for weights, gradients and momentum."""
    with torch.device("meta"):
        size = sum(weight.nbytes for weight in make().parameters())
    require(copies * size, device, f"the model {name}")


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
    said = any(words in str(error) for words in ("allocate memory", "bad_alloc", "out of memory", "not enough memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def peak_megabytes(function: Callable[[], object], device: torch.device) -> float | None:
    """Call the function. On CUDA, returns the most that it held at once; the CPU keeps no such count."""
    if device.type != "cuda":
        function()
        return None
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    function()
    return (torch.cuda.max_memory_allocated(device) - before) / 1e6
