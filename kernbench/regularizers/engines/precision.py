"""Penalties are computed in full float32, whatever precision the network around them uses."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_NOTHING = contextlib.nullcontext()


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32


def full_precision(weight: torch.Tensor) -> contextlib.AbstractContextManager[None]:
    """Suspend autocast, and TF32 or bfloat16 inside matrix products. Costs next to nothing if they are off."""
    kind = "cuda" if weight.is_cuda else "cpu"
    backend = torch.backends.cuda.matmul if weight.is_cuda else torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    if backend.fp32_precision in ("none", "ieee") and not torch.is_autocast_enabled(kind):
        return _NOTHING
    return _suspended(kind, backend)


@contextlib.contextmanager
def _suspended(kind: str, backend: Any) -> Iterator[None]:
    before, backend.fp32_precision = backend.fp32_precision, "ieee"
    try:
        with torch.autocast(kind, enabled=False):
            yield
    finally:
        backend.fp32_precision = before
