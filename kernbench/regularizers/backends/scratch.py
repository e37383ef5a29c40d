"""Large CPU intermediates are kept between calls, because touching fresh pages costs more than the maths."""

import math
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

_SMALLEST, _LARGEST = 1 << 16, 1 << 26  # entries in a buffer that is kept
_buffers = threading.local()


def kept_buffer(name: str, like: Tensor, shape: Sequence[int]) -> Tensor:
    """An uninitialised tensor that is this thread's until it next asks for the same name."""
    size = math.prod(shape)
    if not _SMALLEST <= size <= _LARGEST or like.dtype != torch.float32:
        return like.new_empty(shape)
    buffer = getattr(_buffers, name, None)
    if buffer is None or len(buffer) < size:
        with torch.inference_mode(False):
            buffer = like.new_empty(size)
        setattr(_buffers, name, buffer)
    return buffer[:size].view(*shape)
