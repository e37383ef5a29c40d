"""Penalties on the angles between filters: eadk, eadc, mma, orthoreg and mhe."""

import math

import torch
from torch import Tensor

from kernbench.regularizers.cores.cosines import Cosines
from kernbench.regularizers.cores.gram import Gram
from kernbench.regularizers.cores.kernels import ONE, Evaluated, Kernels
from kernbench.regularizers.cores.selfconv import self_convolution
from kernbench.regularizers.limits import MHE_FLOOR


def eadk(kernels: Kernels, ratio: float, target_angle: float, antipodal: bool) -> Evaluated:
    return _disperse(Cosines(kernels, Gram(kernels)), ratio, target_angle, antipodal)


def eadc(kernels: Kernels, ratio: float, target_angle: float) -> Evaluated:
    return _disperse(Cosines(kernels, self_convolution(kernels)), ratio, target_angle, True)


def _disperse(cosines: Cosines, ratio: float, degrees: float, antipodal: bool) -> Evaluated:
    """E − arccos c = arcsin c − (π/2 − E). For lines the shortfall keeps the sign of c."""
    backend, slack = cosines.backend, math.pi / 2 - math.radians(degrees)
    shortfall = torch.asin(cosines.values, out=backend.scratch("angles", cosines.values, cosines.values.shape))
    if not antipodal:
        shortfall.sub_(slack).relu_()
        if slack < 0:  # a cosine of 0 falls short of an obtuse target, also where it stands for no pair
            shortfall.mul_(cosines.pairs())
    elif slack > 0:
        shortfall = torch.nn.functional.softshrink(shortfall, slack)
    excess = cosines.squares.sub_(ONE)
    value = cosines.core.sum_squares(shortfall, ratio, backend.sum_squares(excess))
    return value, lambda: cosines.pull(shortfall.mul_(cosines.cosecants), 2 * ratio, excess)


def mma(kernels: Kernels) -> Evaluated:
    cosines = Cosines(kernels, Gram(kernels))
    nearest, where = cosines.values.where(cosines.pairs(), -2.0).max(2, keepdim=True)
    counted = torch.gt(nearest, -2, out=torch.empty_like(nearest))
    share = counted / counted.sum(1, keepdim=True).clamp_min_(1)

    def gradient() -> Tensor:
        slopes = torch.zeros_like(cosines.values).scatter_(2, where, share).mul_(cosines.cosecants)
        return cosines.pull(slopes + slopes.mT, 0.5)

    angles = nearest.mul_(counted).acos_().addcmul_(cosines.squares.unsqueeze(2), share, value=0)  # which keeps a NaN
    return -torch.dot(share.view(-1), angles.view(-1)), gradient


def orthoreg(kernels: Kernels, sharpness: float) -> Evaluated:
    cosines = Cosines(kernels, Gram(kernels))
    powers = (cosines.values - 1).mul_(sharpness).exp_().mul_(cosines.pairs())
    value = powers.log1p().sum(2).add_(cosines.squares, alpha=0).sum()  # which keeps a NaN
    return value, lambda: cosines.pull(powers.div_(powers + 1), sharpness)


def mhe(kernels: Kernels, power: float) -> Evaluated:
    """Two lines at cosine c are four ordered pairs at squared distance 2(1 − c), and four at 2(1 + c).

    1/(1 ∓ c) = (1 ± c)/sine², which stays accurate where 1 ∓ c does not. On the diagonal and for dead filters
    c = 0, where the slope vanishes; their energy is taken out again.
    """
    cosines, exponent, most = Cosines(kernels, Gram(kernels)), power / 2, 2 / MHE_FLOOR**2
    squared = cosines.cosecants.square_()
    closeness = torch.stack([torch.addcmul(squared, squared, cosines.values, value=sign) for sign in (1, -1)])
    energies = closeness.clamp_max_(most).pow(exponent)
    live = cosines.inverse.sign().add_(cosines.squares, alpha=0).sum(1)  # which keeps a NaN
    pairs = torch.addcmul(-live, live, live, value=2)  # n(2n − 1), of which 2n(n − 1) are between different lines
    total = (energies - 1).sum((0, 2, 3)).add_(pairs).add_(live, alpha=2**-exponent - 1)
    share = pairs.clamp_min_(1).mul_(2**exponent).reciprocal_()

    def gradient() -> Tensor:
        near, far = energies.mul_(closeness).masked_fill_(closeness == most, 0.0)
        return cosines.pull(near.sub_(far).mul_(share[:, None, None]), exponent)

    return torch.dot(total, share), gradient
