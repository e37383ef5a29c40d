"""torch's Muon on flattened kernels, and AdamW for the rest, as one optimiser that a CUDA graph can hold."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode


class InFloat32(TorchFunctionMode):
    """torch's Muon orthogonalises in bfloat16, whose products most CPUs have to emulate."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        return arguments[0].clone() if function is Tensor.bfloat16 else function(*arguments, **named or {})


class MuonAndAdamW(Optimizer):
    """torch's Muon takes only matrices, and reads a rate that is a tensor back to the host. So it steps zeroed
    matrices at rate 1, which leaves its update in them, and the rate and the decay are applied here.

    Its updates are scaled to the size of AdamW's, so that one rate and one weight decay serve both.
    """

    def __init__(self, kernels: Sequence[Tensor], momentum: float, rest: Optimizer) -> None:
        self._kernels, self._rest = list(kernels), rest
        self._updates = [kernel.new_zeros(len(kernel), kernel[0].numel()) for kernel in kernels]
        self._muon = torch.optim.Muon(
            self._updates, lr=1.0, weight_decay=0.0, momentum=momentum, adjust_lr_fn="match_rms_adamw"
        )
        super().__init__([{"params": self._kernels}], {"lr": 0.0, "weight_decay": 0.0})
        self.param_groups += rest.param_groups
        self.state = rest.state
        for kernel, update in zip(kernels, self._updates, strict=True):
            self.state[kernel] = self._muon.state[update]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        self._rest.step()
        kernels, updates = [], []
        for kernel, update in zip(self._kernels, self._updates, strict=True):
            if kernel.grad is not None:
                update.grad = kernel.grad.flatten(1)
                kernels.append(kernel)
                updates.append(update.view(kernel.shape))
        if not kernels:
            return
        torch._foreach_zero_(self._updates)
        with InFloat32() if kernels[0].is_cpu else contextlib.nullcontext():
            self._muon.step()
        self._muon.zero_grad()
        lr, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        torch._foreach_mul_(kernels, 1 - lr * decay)
        torch._foreach_mul_(updates, lr)
        torch._foreach_add_(kernels, updates)
