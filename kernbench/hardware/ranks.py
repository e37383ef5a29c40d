"""Whether this process is one rank among several. Light enough for the regularizers."""

import torch


def distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
