"""Penalties on the length of a spanning tree: mst and ph0."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from kernbench.regularizers.backends.boruvka import squared_distances
from kernbench.regularizers.cores.cosines import RESOLVED
from kernbench.regularizers.cores.kernels import Evaluated, Kernels, NeedsDouble

Tree = Callable[[Tensor, bool], tuple[Tensor, Tensor]]


def mst(kernels: Kernels, ratio: float, antipodal: bool) -> Evaluated:
    return _tree_penalty(kernels, ratio, antipodal, kernels.backend.spanning_tree)


def ph0(kernels: Kernels, ratio: float, antipodal: bool) -> Evaluated:
    return _tree_penalty(kernels, ratio, antipodal, _persistence_tree)


def _persistence_tree(products: Tensor, antipodal: bool) -> tuple[Tensor, Tensor]:
    from kernbench.regularizers.backends.persistence import bar_ends

    distances = squared_distances(products, antipodal).sqrt_()
    reaches = [math.inf] * len(distances)
    if distances.shape[1] > 64:  # the longest bar is seldom longer than the way to any nearest neighbour
        distances.diagonal(0, 1, 2).fill_(math.inf)
        reaches = distances.amin(2).amax(1).mul_(1.001).tolist()
        distances.diagonal(0, 1, 2).zero_()
    trees = [bar_ends(*case) for case in zip(distances.cpu().numpy(), reaches, strict=True)]
    starts, stops = torch.from_numpy(np.stack(trees, 1)).to(products.device)
    return starts, stops


def _tree_penalty(kernels: Kernels, ratio: float, antipodal: bool, tree: Tree) -> Evaluated:
    """An edge joins ±kᵢ to ±kⱼ, so its length is ‖kᵢ − sign·kⱼ‖, and the gradient is a sparse matrix times K."""
    matrix, copies = kernels.matrix, 2 if antipodal else 1
    batch, count, width = matrix.shape
    products = kernels.backend.gram(matrix)
    starts, stops = tree(products, antipodal)
    real = starts != stops
    sign = ((starts < count) == (stops < count)).to(matrix.dtype).mul_(2).sub_(1)
    i, j = starts % count, stops % count
    entries = torch.add(j, i, alpha=count)
    squares = products.diagonal(0, 1, 2)
    sums = squares.gather(1, i) + squares.gather(1, j)
    squared = torch.addcmul(sums, sign, products.view(batch, -1).gather(1, entries), value=-2)
    if kernels.must_resolve() and (real & (squared < (1 - RESOLVED) * sums)).any():
        raise NeedsDouble
    apart = squared > 4 * torch.finfo(matrix.dtype).eps * sums  # anything less is rounding
    lengths = squared.mul_(apart).abs_().sqrt_()
    excess = squares - 1
    value = excess.square().sum().mul_(copies).sub_(lengths.sum(), alpha=ratio)

    def gradient() -> Tensor:
        push = (ratio / lengths).where(apart, 0.0)
        own = excess.mul_(4 * copies).scatter_add_(1, i, -push).scatter_add_(1, j, -push)
        push.mul_(sign)
        if count * count * width < kernels.backend.small:
            half = torch.zeros_like(products)
            half.view(batch, -1).scatter_add_(1, entries, push)
            return kernels.backend.product(torch.diag_embed(own).add_(half).add_(half.mT), matrix)
        everyone = torch.arange(batch * count, device=matrix.device)
        index = everyone.view(batch, count)
        a, b = i + index[:, :1], j + index[:, :1]
        rows, order = torch.cat([index, a, b], 1).view(-1).sort(stable=True)
        return torch.nn.functional.embedding_bag(  # a sparse product that every device has
            torch.cat([index, b, a], 1).view(-1)[order],
            matrix.view(-1, width),
            torch.searchsorted(rows, everyone),
            mode="sum",
            per_sample_weights=torch.cat([own, push, push], 1).view(-1)[order],
        ).view_as(matrix)

    return value, gradient
