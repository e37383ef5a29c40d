"""Starting a Triton program."""

from typing import Any

import torch
from torch import Tensor


def launch(program: Any, count: int, out: Tensor, *arguments: Any, **constants: Any) -> None:
    """Start `count` instances on the device of `out`, which is the program's first argument."""
    if out.is_meta:  # nothing can run there, so an operator stands in, for whoever counts launches
        out.zero_()
        return
    with torch.cuda.device_of(out):
        program[(count,)](out, *arguments, **constants)
