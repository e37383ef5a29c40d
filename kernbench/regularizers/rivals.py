"""The methods that are no penalty. Each function is a hook on one layer, and its keyword arguments are options.

K is one group of the weight as an M × D matrix.
"""

import math
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize

from kernbench.errors import InputError
from kernbench.regularizers.cores.slots import Slot
from kernbench.regularizers.limits import Between
from kernbench.regularizers.precision import full_precision, working_dtype

Positive = Annotated[float, Between(0, math.inf, above=True)]

_LEAST_DEVIATION = 1e-5  # of a standardised filter
_RIDGE = 1e-5  # that ONI adds to the Gram matrix


def orthogonal_start(module: nn.Module, slot: Slot, gain: Positive = 1.0) -> None:
    """start with every singular value of K at gain

    The singular vectors are those of the usual random start. So nothing is drawn, and the run stays paired with base.
    """
    _clamp_singular_values(module, slot, gain, gain)


def unit_start(module: nn.Module, slot: Slot) -> None:
    """start orthogonal"""
    orthogonal_start(module, slot)


def bound_singular_values(module: nn.Module, slot: Slot, epsilon: Positive = 0.5) -> None:
    """before each epoch, clamp K's singular values between 1/(1 + epsilon) and 1 + epsilon"""
    _clamp_singular_values(module, slot, 1 / (1 + epsilon), 1 + epsilon)


def spectral_norm(module: nn.Module, slot: Slot) -> None:
    """compute with K/σ, its largest singular value by one round of power iteration a step"""
    if not slot.parameter(module).any():
        raise InputError("its weight is all zeros, so it has no norm to divide by. Leave it out with layers.")
    parametrizations.spectral_norm(module, slot.attribute)


def weight_standardization(module: nn.Module, slot: Slot) -> None:
    """compute with each filter at mean 0 and variance 1"""
    _centred_by(_Standardised(slot), module, slot)


def oni(module: nn.Module, slot: Slot, rounds: Annotated[int, Between(1, 100)] = 5, scale: Positive = 1.414) -> None:
    """compute with scale · (KKᵀ)^(−1/2) K for centred filters, by rounds of Newton's iteration"""
    _centred_by(_Newton(slot, rounds, scale), module, slot)


class _Standardised(nn.Module):
    def __init__(self, slot: Slot) -> None:
        super().__init__()
        self.slot = slot

    def forward(self, weight: Tensor) -> Tensor:
        k = self.slot.matrices(weight)
        return self.slot.weight(nn.functional.layer_norm(k, k.shape[2:], eps=_LEAST_DEVIATION**2), weight)


class _Newton(nn.Module):
    """Huang et al. (2020), with their centring and their compact bound. S is the smaller Gram matrix.

    Their B ← (3B − B³S)/2 amplifies rounding once it has converged. Carrying Y = BSB along gives the same B stably.
    """

    def __init__(self, slot: Slot, rounds: int, scale: float) -> None:
        super().__init__()
        self.slot, self.rounds, self.scale = slot, rounds, scale

    def forward(self, weight: Tensor) -> Tensor:
        with full_precision(weight):
            k = self.slot.matrices(weight).to(working_dtype(weight.dtype))
            k = k - k.mean(2, keepdim=True)
            tall = k.shape[1] > k.shape[2]
            z = k.mT if tall else k
            identity = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
            s = torch.baddbmm(identity, z, z.mT, beta=_RIDGE)
            size = torch.linalg.matrix_norm(s, keepdim=True)
            y, three_halves = s / size, 1.5 * identity
            b = factor = three_halves.sub(y, alpha=0.5)
            for _ in range(self.rounds - 1):
                y = factor @ y @ factor
                factor = three_halves.sub(y, alpha=0.5)
                b = factor @ b
            z = (b * (self.scale * size.rsqrt())) @ z
            return self.slot.weight(z.mT if tall else z, weight)


def _centred_by(parametrization: nn.Module, module: nn.Module, slot: Slot) -> None:
    if slot.matrices(slot.parameter(module)).shape[2] == 1:
        raise InputError("its filters are single numbers, which centring would make 0. Leave it out with layers.")
    parametrize.register_parametrization(module, slot.attribute, parametrization)


@torch.no_grad()
def _clamp_singular_values(module: nn.Module, slot: Slot, low: float, high: float) -> None:
    """Diverged weights have no decomposition, and are left for the loss to show."""
    weight = slot.parameter(module)
    if not weight.isfinite().all():
        return
    with full_precision(weight):
        k = slot.matrices(weight).to(working_dtype(weight.dtype))
        wide = k.shape[1] < k.shape[2]  # LAPACK is several times faster on a tall matrix
        left, values, right = torch.linalg.svd(k.mT if wide else k, full_matrices=False)
        k = (left * values.clamp(low, high).unsqueeze(1)) @ right
        weight.copy_(slot.weight(k.mT if wide else k, weight))
