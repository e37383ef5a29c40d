"""The singular values of a convolution as a linear map of whole images (Sedghi, Gupta and Long, 2019).

They are exact at stride 1, with circular padding, for an input of the given size. The Fourier transform then turns
the map into one small matrix for each frequency. With zero padding or a stride, the operator norm is at most that of
the circular map at the padded size.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

SIZE = 16  # pixels a side, where the input's size is not known
_ENTRIES = 1 << 18  # of the Gram matrices that are held at once

PerAxis = int | Sequence[int]


def singular_values(weight: Tensor, size: PerAxis = SIZE, groups: int = 1, dilation: PerAxis = 1) -> np.ndarray:
    """All of them, largest first: min(inputs, outputs) for each pixel. There are none if a weight is not finite.

    `weight` is (outputs, inputs / groups, *kernel), with a kernel of any number of axes; a linear layer's has none,
    and then the size does not matter. Values below 1e-7 of the largest are lost to rounding.
    """
    if not weight.isfinite().all():
        return np.empty(0)
    squares = [
        torch.linalg.eigvalsh(grams).numpy().repeat(counts, axis=0).ravel()
        for grams, counts in _grams(weight, size, groups, dilation)
    ]
    return np.sqrt(np.sort(np.concatenate(squares))[::-1].clip(min=0))


def operator_norm(weight: Tensor, size: PerAxis = SIZE, groups: int = 1, dilation: PerAxis = 1) -> float:
    """The largest of `singular_values`, found several times faster. It is NaN if a weight is not finite."""
    if not weight.isfinite().all():
        return math.nan
    largest = 0.0
    for grams, _ in _grams(weight, size, groups, dilation):
        # Cholesky's factorisation succeeds where no eigenvalue reaches the largest so far, and it is much cheaper.
        room = -grams
        room.diagonal(dim1=-2, dim2=-1).add_(largest)
        reaching = grams[torch.linalg.cholesky_ex(room).info > 0]
        if len(reaching):
            largest = max(largest, torch.linalg.eigvalsh(reaching).max().item())
    return math.sqrt(largest)


def _grams(weight: Tensor, size: PerAxis, groups: int, dilation: PerAxis) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Each frequency's Gram matrices (frequencies, groups, side, side), and how many frequencies it stands for."""
    kernel = np.array(weight.shape[2:] or (1,))
    if weight.ndim == 2:
        size = dilation = 1
    sizes = np.broadcast_to(size, kernel.shape)
    lags, correlations = _correlations(weight, kernel, groups)
    frequencies, counts = _frequencies(sizes, kernel)
    angles = torch.from_numpy(2 * np.pi * frequencies @ (lags * np.asarray(dilation)).T)
    even, odd = correlations + correlations.mT, correlations - correlations.mT
    step = max(1, _ENTRIES // even[0].numel())
    for start in range(0, len(angles), step):
        some = angles[start : start + step]
        grams = torch.tensordot(some.cos(), even, 1)
        if some.any():
            grams = torch.complex(grams, torch.tensordot(some.sin(), odd, 1))
        yield grams, counts[start : start + step]


def _correlations(weight: Tensor, kernel: np.ndarray, groups: int) -> tuple[np.ndarray, Tensor]:
    """For one of each pair of opposite lags, the sum of A·Bᵀ over the taps A and B that lie so far apart.

    The taps are turned so that the products have the smaller side. Lag 0 is its own opposite, so it is halved.
    """
    taps = weight.detach().cpu().double().reshape(groups, len(weight) // groups, weight.shape[1], -1).movedim(3, 0)
    taps = (taps.mT if taps.shape[2] > taps.shape[3] else taps).contiguous()
    lags = np.indices(tuple(2 * kernel - 1)).reshape(len(kernel), -1).T - (kernel - 1)
    lags = lags[len(lags) // 2 :]
    places = torch.from_numpy(np.ravel_multi_index(tuple(np.indices(tuple(kernel))), tuple(2 * kernel - 1))).flatten()
    sums = taps.new_zeros(len(lags), groups, taps.shape[2], taps.shape[2])
    for first, tap in enumerate(taps):
        sums.index_add_(0, places[first:] - places[first], taps[first:] @ tap.mT)
    sums[0] /= 2
    return lags, sums


def _frequencies(sizes: np.ndarray, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In cycles a pixel. Opposite ones have conjugate matrices, and along an axis with one tap all have the same."""
    grid = np.where(kernel > 1, sizes, 1)
    steps = np.indices(tuple(grid)).reshape(len(grid), -1)
    twins = np.ravel_multi_index(tuple(-steps), tuple(grid), mode="wrap").ravel()
    kept, counts = np.unique(np.minimum(np.arange(len(twins)), twins), return_counts=True)
    return steps.T[kept] / grid, counts * (sizes // grid).prod()
