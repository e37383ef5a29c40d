"""Products through oneDNN, on the processors where that beats the MKL behind `torch.mm`."""

import functools

import torch
from torch import Tensor

from kernbench.hardware.runtime import processor_facts

_FROM = 1 << 22  # multiply-adds per matrix, as a call costs more; a single row, which waits for memory, counts as four
_ZEN_5 = 26  # AMD's family number


@functools.cache
def wins() -> bool:
    """MKL leaves AVX-512 unused on AMD processors, and from Zen 5 on that is half their speed.

    This is a rule and not a timing, so that one machine always rounds alike and resumed runs stay exact.
    """
    facts = processor_facts()
    zen_5 = facts.get("vendor_id") == "AuthenticAMD" and int(facts["cpu family"]) >= _ZEN_5
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return zen_5 and wide and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def in_use() -> bool:
    return wins() and bool(torch.backends.mkldnn.enabled)


def suits(left: Tensor, columns: int) -> bool:
    _, rows, inner = left.shape
    return inner > 1 and max(rows, 4) * inner * columns >= _FROM and left.dtype == torch.float32 and in_use()


def product(left: Tensor, right: Tensor, out: Tensor | None) -> Tensor:
    """It takes one matrix at a time."""
    if len(left) == 1 and out is None:
        return _times(left[0], right[0])[None]
    if out is None:
        out = left.new_empty(*left.shape[:2], right.shape[2])
    for a, b, result in zip(left, right, out, strict=True):
        result.copy_(_times(a, b))
    return out


def _times(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
