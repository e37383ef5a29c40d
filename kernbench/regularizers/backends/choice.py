"""The one place that says which backend serves a tensor."""

import contextlib
from collections.abc import Iterator

from torch import Tensor

from kernbench.regularizers.backends.cpu import Cpu
from kernbench.regularizers.backends.portable import Portable

_CPU, _PORTABLE = Cpu(), Portable()
_forced: list[Portable] = []


def backend_for(tensor: Tensor) -> Portable:
    if _forced:
        return _forced[-1]
    return _CPU if tensor.is_cpu else _PORTABLE


@contextlib.contextmanager
def forced(backend: Portable) -> Iterator[None]:
    """For checks: every tensor in the process goes to this backend, whatever its device."""
    _forced.append(backend)
    try:
        yield
    finally:
        _forced.pop()
