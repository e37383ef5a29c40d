"""srip: power iteration on A = KKᵀ − I, differentiated in closed form."""

import functools

import torch
from torch import Tensor

from kernbench.hardware.runtime import widest_dtype
from kernbench.regularizers.backends.portable import SMALL, Portable
from kernbench.regularizers.cores.kernels import ONE, Evaluated, Kernels


def srip(kernels: Kernels, iterations: int) -> Evaluated:
    """With xₐ = Aᵃv and n = 2·iterations, the value is f = ‖xₙ‖/‖xₙ₋₁‖.

    The gradient of ‖xₙ‖² in A is the sum of xₐx_bᵀ over a + b = 2n − 1. So the gradient of f has rank 2n,
    and needs only the same iteration carried on to x₂ₙ₋₁.
    """
    assert kernels.noise is not None
    matrix, steps, start = kernels.matrix, 2 * iterations, kernels.noise.unsqueeze(1)
    if kernels.dead is not None:  # the iteration then stays among the live filters
        start = start.masked_fill(kernels.dead.unsqueeze(1), 0.0)
    backend, (_, count, width) = kernels.backend, matrix.shape
    # The gradient is a difference of long sums. Where float64 is cheap or the sums are longer, use it.
    widest = widest_dtype(matrix.device)
    exact = matrix.to(widest) if matrix.numel() < 1 << 12 or iterations > 2 else matrix
    # Forming A saves calls, which are worth more on a GPU.
    small = count <= 128 and count * count * width < 8 * SMALL if backend.on_host else count <= 1024
    if small and iterations <= 2 and widest == torch.float64:
        basis, images, unit = _powers_of_a(backend, exact, start, 2 * steps), None, None
    else:
        basis, images, unit = _powers_through_k(backend, exact, start.to(exact.dtype), 2 * steps)
    norms = torch.linalg.vector_norm(basis.narrow(1, steps - 1, 2), dim=2, keepdim=True)
    before, after = norms.chunk(2, 1)
    ratio = after / before.clamp_min(torch.finfo(before.dtype).tiny)  # 0 where A = 0

    def gradient() -> Tensor:
        upper, lower = _antidiagonals(steps, basis.device, basis.dtype)
        weights = torch.addcmul(upper, lower, ratio * ratio, value=-1).div_(before * after)
        weights = weights.nan_to_num_(0.0, 0.0, 0.0)
        left = torch.bmm(basis.mT, weights)
        if images is None:
            return backend.product(torch.bmm(left, basis).to(matrix.dtype), matrix)
        return backend.product(left, images).to(matrix.dtype)

    return (ratio if unit is None else ratio * unit).sum(dtype=matrix.dtype), gradient


def _powers_of_a(backend: Portable, matrix: Tensor, start: Tensor, length: int) -> Tensor:
    """The rows xₐ (B, length, M) of a small layer, in few calls: float64 holds a few powers unscaled."""
    a = backend.gram(matrix).double()
    a.diagonal(0, 1, 2).sub_(ONE)
    rows = [start.double()]
    for _ in range(length - 1):
        rows.append(torch.bmm(rows[-1], a))
    return torch.cat(rows, 1)


def _powers_through_k(backend: Portable, matrix: Tensor, start: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows xₐ/gᵃ, their products with K, and the unit g that keeps them in range. A is never formed."""
    tiny = torch.finfo(matrix.dtype).tiny
    rows, images, growths = [start], [backend.product(start, matrix)], []
    for _ in range(length - 1):
        row = backend.product(images[-1], matrix.mT).sub_(rows[-1])
        growths.append(torch.linalg.vector_norm(row, dim=2, keepdim=True).clamp_min_(tiny))
        rows.append(row.div_(growths[-1]))
        images.append(backend.product(row, matrix))
    unit = growths[length // 2 - 1]
    sizes = torch.cat([unit, *growths], 1).div_(unit).cumprod_(1)
    return torch.cat(rows, 1).mul_(sizes), torch.cat(images, 1).mul_(sizes), unit


@functools.cache
def _antidiagonals(steps: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """1 where a + b = 2n − 1, for the numerator; and 1 where a + b = 2n − 3, for the denominator."""
    with torch.inference_mode(False):
        total = torch.arange(2 * steps, device=device)
        total = total[:, None] + total
        return (total == 2 * steps - 1).to(dtype), (total == 2 * steps - 3).to(dtype)
