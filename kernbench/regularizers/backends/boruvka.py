"""Borůvka's algorithm in torch operations: any device's way to the spanning tree."""

import math

import torch
from torch import Tensor


def squared_distances(gram: Tensor, antipodal: bool) -> Tensor:
    """Between the rows of P = K, or of P = [K; −K], given KKᵀ (B, M, M). Exactly symmetric."""
    squares = gram.diagonal(0, 1, 2)
    sums, doubled = squares.unsqueeze(2) + squares.unsqueeze(1), gram + gram.mT
    near = (sums - doubled).clamp_min_(0)
    if not antipodal:
        return near
    far = sums.add_(doubled).clamp_min_(0)
    return torch.cat([torch.cat([near, far], 2), torch.cat([far, near], 2)], 1)


def boruvka(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Borůvka's algorithm on symmetric weights (B, n, n), in ⌈log₂ n⌉ rounds and with no trip to the host.

    Each round, every component takes its lightest edge out. Ties go to the edge with the lowest ends, so
    the edges are totally ordered and the only cycles are two components that choose the same edge.
    """
    batch, count, _ = weights.shape
    weights = weights.nan_to_num(nan=0.0)
    points = torch.arange(count, device=weights.device).expand(batch, count)
    roots, edges = points, points * (count + 1)  # an edge is coded as low · n + high
    for done in range(math.ceil(math.log2(count))):
        lightest, other = weights.masked_fill(roots.unsqueeze(2) == roots.unsqueeze(1), math.inf).min(2)
        best = torch.full_like(lightest, math.inf).scatter_reduce_(1, roots, lightest, "amin")
        codes = torch.minimum(points, other) * count + torch.maximum(points, other)
        codes = codes.where(lightest == best.gather(1, roots), count * count - 1)
        chosen = _least(codes, roots, count * count - 1)
        # One end of the chosen edge is in this component, so the sum of the ends' roots gives the other.
        across = roots.gather(1, chosen // count) + roots.gather(1, chosen % count) - points
        across = across.where(best < math.inf, points)
        joins = (across.gather(1, across) != points) | (across < points)
        edges = chosen.where(joins, edges)
        parents = across.where(joins, points)
        for _ in range(math.ceil(math.log2(max(count >> done, 2)))):
            parents = parents.gather(1, parents)
        roots = parents.gather(1, roots)
    return edges // count, edges % count


def _least(codes: Tensor, roots: Tensor, most: int) -> Tensor:
    """For each root, the least code of its points."""
    if codes.is_mps:  # where not every release can scatter the minimum of integers
        return _least(codes.cpu(), roots.cpu(), most).to(codes.device)
    return torch.full_like(codes, most).scatter_reduce_(1, roots, codes, "amin")
