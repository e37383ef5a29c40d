"""The one place that says which backend serves a tensor."""

import contextlib
import functools
import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from kernbench.regularizers.backends.cpu import Cpu
from kernbench.regularizers.backends.portable import Portable

_CPU = Cpu()
_forced: list[Portable] = []
log = logging.getLogger(__name__)


def backend_for(tensor: Tensor) -> Portable:
    if _forced:
        return _forced[-1]
    return _CPU if tensor.is_cpu else backend_on(tensor.device)


@functools.cache
def backend_on(device: torch.device) -> Portable:
    """The meta device computes nothing, and stands for a GPU on which every route is taken."""
    if device.type == "cpu":
        return _CPU
    if device.type not in ("cuda", "meta"):
        return Portable()
    try:
        from kernbench.regularizers.backends.cuda import Tried, Triton
    except ImportError as error:
        log.warning("penalties take the portable routes, as Triton cannot be imported: %s", error)
        return Portable()
    return Tried(device) if device.type == "cuda" else Triton()


@contextlib.contextmanager
def forced(backend: Portable) -> Iterator[None]:
    """For checks: every tensor in the process goes to this backend, whatever its device."""
    _forced.append(backend)
    try:
        yield
    finally:
        _forced.pop()
