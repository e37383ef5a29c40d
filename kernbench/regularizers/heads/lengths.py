"""Penalties on the length of a spanning tree: mst and ph0."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from kernbench.regularizers.backends.boruvka import squared_distances
from kernbench.regularizers.backends.portable import Edges
from kernbench.regularizers.cores.kernels import ONE, Evaluated, Kernels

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
    """An edge joins ±kᵢ to ±kⱼ, so its length is ‖kᵢ − sign·kⱼ‖. One of length 0 has no direction to push in."""
    backend, matrix, copies = kernels.backend, kernels.matrix, 2 if antipodal else 1
    count, products = matrix.shape[1], backend.gram(matrix)
    if kernels.dead is not None:  # at the origin, a dead filter would be every unit filter's nearest
        products.diagonal(0, 1, 2).add_(kernels.dead)
    edges = Edges.between(*tree(products, antipodal), count, matrix.dtype)
    lengths = backend.edge_lengths(edges, matrix, products)
    if kernels.dead is not None:
        lengths = _with_dead_apart(lengths, edges, kernels.dead)
    excess = products.diagonal(0, 1, 2) - ONE
    value = backend.sum_squares(excess, copies).sub_(lengths.sum(), alpha=ratio)

    def gradient() -> Tensor:
        pushes = lengths.reciprocal_().nan_to_num_(math.nan, posinf=0.0).mul_(ratio)
        return backend.along_edges(edges, matrix, pushes, excess.mul_(4 * copies))

    return value, gradient


def _with_dead_apart(lengths: Tensor, edges: Edges, dead: Tensor) -> Tensor:
    """A dead filter stands for a unit filter on an axis of its own, which the matrix has no column for."""
    cosines = edges.sign * (edges.first == edges.second)
    touched = dead.gather(1, edges.first) | dead.gather(1, edges.second)
    return torch.rsub(cosines, 2, alpha=2).sqrt_().where(touched, lengths)
