"""Penalties are computed in full float32, whatever precision the network around them uses."""

import contextlib
from collections.abc import Iterator

import torch

_NOTHING = contextlib.nullcontext()
_LIBRARIES = {"cuda": "cuda", "cpu": "mkldnn"}  # by device type
_FULL = ("none", "ieee")
_get, _set = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
_published: list[bool] = []


def traced() -> bool:
    """Whether `torch.compile` or `torch.func` is following the code, so that it may not look at a value."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32


def full_precision(weight: torch.Tensor, convolutions: bool = False) -> contextlib.AbstractContextManager[object]:
    """Suspend autocast, and TF32 or bfloat16 inside products. Costs next to nothing if they are off.

    Code that `torch.compile` traces can change no setting but autocast.
    """
    kind = weight.device.type
    autocast = kind != "meta" and torch.is_autocast_enabled(kind)
    if torch.compiler.is_compiling():
        return torch.autocast(kind, enabled=False) if autocast else contextlib.nullcontext()
    operations = _reduced(kind, convolutions and not _published)
    return _suspended(kind, autocast, operations) if autocast or operations else _NOTHING


def backward_is_reduced(weight: torch.Tensor) -> bool:
    """Whether a formula's backward pass, left to run with the network's, would lose precision."""
    return not _published and bool(_reduced(weight.device.type, True))


@contextlib.contextmanager
def as_published() -> Iterator[None]:
    """For timing the baseline: its convolutions and its backward pass follow torch's settings, as in public code."""
    _published.append(True)
    try:
        yield
    finally:
        _published.pop()


def _reduced(kind: str, convolutions: bool) -> list[str]:
    if kind not in _LIBRARIES:
        return []
    operations = ("matmul", "conv") if convolutions else ("matmul",)
    return [operation for operation in operations if _get(_LIBRARIES[kind], operation) not in _FULL]


@contextlib.contextmanager
def _suspended(kind: str, autocast: bool, operations: list[str]) -> Iterator[None]:
    """torch reports a setting that is inherited as if it were set, and writing that back would cut it loose.

    So they are overridden from the most general down. One that still differs then is the user's own.
    """
    with contextlib.ExitStack() as stack:
        if operations:
            library = _LIBRARIES[kind]
            for setting in ("generic", "all"), (library, "all"), *((library, each) for each in operations):
                if (before := _get(*setting)) != "ieee":
                    stack.callback(_set, *setting, before)
                    _set(*setting, "ieee")
        if autocast:
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield
