"""Weight shapes as they are written on the command line."""

import math
import re
from collections.abc import Sequence

from kernbench.errors import InputError

MOST_FILTERS, MOST_CHANNELS, MOST_TAPS = 16_384, 65_536, 31

Shape = tuple[int, ...]


def parse(texts: Sequence[str]) -> list[Shape]:
    """OUTxIN with a 3×3 kernel, OUTxINxK, or OUTxINxKHxKW."""
    return list(dict.fromkeys(map(_shape, texts)))


def _shape(text: str) -> Shape:
    parts = re.split(r"\s*[xX×]\s*", text.strip())
    if not 2 <= len(parts) <= 4 or not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", part) for part in parts):
        raise InputError(f"{text!r} is no shape. Write OUTxIN, OUTxINxK or OUTxINxKHxKW, such as 512x512.")
    filters, channels, *kernel = map(int, parts)
    if filters > MOST_FILTERS or channels > MOST_CHANNELS or max(kernel, default=3) > MOST_TAPS:
        raise InputError(
            f"the shape {text} is beyond the limit of {MOST_FILTERS} filters, {MOST_CHANNELS} channels "
            f"and {MOST_TAPS} taps an axis. Use a smaller one."
        )
    return (filters, channels, *((kernel or [3]) * 2)[:2])


def label(shape: Shape) -> str:
    """The shortest way to write it."""
    return "x".join(map(str, shape[:2] if shape[2:] == (3, 3) else shape[:3] if shape[2] == shape[3] else shape))


def least_bytes(shape: Shape) -> int:
    """A float32 weight, its gradient, one temporary like them, and one Gram matrix."""
    return 4 * (3 * math.prod(shape) + min(shape[0], math.prod(shape[1:])) ** 2)
