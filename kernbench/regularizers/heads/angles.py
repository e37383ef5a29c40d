"""Penalties on the angles between filters: eadk, eadc, mma and mhe."""

import math

import torch
from torch import Tensor

from kernbench.regularizers.backends.portable import Portable
from kernbench.regularizers.cores.cosines import Cosines
from kernbench.regularizers.cores.gram import Gram
from kernbench.regularizers.cores.kernels import Evaluated, Kernels
from kernbench.regularizers.cores.selfconv import self_convolution
from kernbench.regularizers.limits import MHE_FLOOR


def eadk(kernels: Kernels, ratio: float, target_angle: float, antipodal: bool) -> Evaluated:
    return _disperse(Cosines(kernels, Gram(kernels)), ratio, target_angle, antipodal)


def eadc(kernels: Kernels, ratio: float, target_angle: float) -> Evaluated:
    return _disperse(Cosines(kernels, self_convolution(kernels)), ratio, target_angle, True)


def _disperse(cosines: Cosines, ratio: float, degrees: float, antipodal: bool) -> Evaluated:
    """E − arccos c = arcsin c − (π/2 − E). For lines the shortfall keeps the sign of c."""
    backend, slack = cosines.core.backend, math.pi / 2 - math.radians(degrees)
    shortfall = torch.asin(cosines.values, out=backend.scratch("angles", cosines.values, cosines.values.shape))
    if not antipodal:
        shortfall.sub_(slack).relu_()
        if slack < 0:  # a cosine of 0 falls short of an obtuse target, also where it stands for no pair
            shortfall.mul_(cosines.pairs())
    elif slack > 0:
        shortfall = torch.nn.functional.softshrink(shortfall, slack)
    excess = cosines.squares.sub_(1.0)
    value = backend.sum_squares(excess).add_(cosines.core.sum_squares(shortfall), alpha=ratio)
    return value, lambda: cosines.pull(shortfall.mul_(_cosecant(cosines.values, backend)), 2 * ratio, excess.mul_(2.0))


def _cosecant(cosine: Tensor, backend: Portable) -> Tensor:
    out = backend.scratch("cosecants", cosine, cosine.shape)
    return torch.addcmul(cosine.new_ones(()), cosine, cosine, value=-1, out=out).rsqrt_()


def mma(kernels: Kernels) -> Evaluated:
    cosines = Cosines(kernels, Gram(kernels))
    nearest, where = cosines.values.where(cosines.pairs(), -2.0).max(2, keepdim=True)
    counted = nearest > -2
    nearest = nearest.where(counted, 0.0)
    share = counted.to(nearest.dtype).div_(counted.sum(1, keepdim=True).clamp_min_(1))

    def gradient() -> Tensor:
        slopes = torch.zeros_like(cosines.values).scatter_(2, where, share * _cosecant(nearest, kernels.backend))
        return cosines.pull(slopes + slopes.mT, 0.5)

    return -(share * nearest.acos()).sum(), gradient


def mhe(kernels: Kernels, power: float) -> Evaluated:
    """Two lines at cosine c are four ordered pairs at squared distance 2 − 2c, and four at 2 + 2c.

    On the diagonal and for dead filters c = 0, where the slope vanishes; their energy is taken out again.
    """
    cosines = Cosines(kernels, Gram(kernels))
    live = cosines.live.sum(1).to(cosines.values.dtype)
    share = (live * (2 * live - 1)).clamp_min_(1).reciprocal_()
    gaps = torch.stack([1 - cosines.values, 1 + cosines.values])
    floored = gaps.clamp_min(MHE_FLOOR**2 / 2)
    energies = floored.pow(-power / 2)
    at_right_angles = 2 * live * (live - 1)
    total = (energies - 1).sum((0, 2, 3)) + at_right_angles + live * 2 ** (-power / 2)
    share = share.mul_(2 ** (-power / 2))

    def gradient() -> Tensor:
        near, far = energies.div_(floored).mul_(gaps == floored)
        return cosines.pull(near.sub_(far).mul_(share[:, None, None]), power / 2)

    return torch.dot(total, share), gradient
