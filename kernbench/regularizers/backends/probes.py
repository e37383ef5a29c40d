"""Work for each of a backend's routes, on which to compare it with the portable backend."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kernbench.hardware.trials import Action, Verdict, largest_error, trial
from kernbench.regularizers.backends.portable import Edges, Portable

TOLERANCE = 1e-5
SIZES = ((2, 37, 5), (2, 512, 512))  # layers, filters and channels: an odd size, then a usual one, which is timed
Work = Callable[[Portable], Sequence[Tensor]]


def try_route(route: str, backend: Portable, device: torch.device) -> Verdict:
    def set_up() -> tuple[float, Action, Action]:
        errors, portable = [], Portable()
        for layers, filters, channels in SIZES:
            work = ROUTES[route](_random(device, layers, filters, 9 * channels) / (9 * channels) ** 0.5, backend)
            errors.append(largest_error([result.clone() for result in work(backend)], work(portable)))
        return max(errors), lambda: work(backend), lambda: work(portable)

    return trial(route, device, TOLERANCE, set_up)


def _random(device: torch.device, *shape: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32).to(device)


def _products(matrix: Tensor, tried: Portable) -> Work:
    def work(backend: Portable) -> Sequence[Tensor]:
        gram = backend.gram(matrix)
        return gram, backend.product(gram, matrix)

    return work


def _transforms(matrix: Tensor, tried: Portable) -> Work:
    layers, filters, width = matrix.shape
    weights, taps = _random(matrix.device, 25, 25), matrix.view(layers * filters, 9, 1, -1).permute(1, 2, 0, 3)
    stack = _random(matrix.device, 13, layers, filters, filters)

    def work(backend: Portable) -> Sequence[Tensor]:
        forms, mixed = matrix.new_empty(25, 1, layers * filters, width // 9), torch.empty_like(stack)
        backend.mix(weights[:, :9].contiguous(), taps, forms, 2.0)
        backend.mix_mirrored(weights[:13], stack, mixed)
        return forms, mixed

    return work


def _cosines(matrix: Tensor, tried: Portable) -> Work:
    """With a dead filter, and a pair 3° apart for the backends that measure such a pair themselves."""
    matrix[:, 0] = 0
    if not tried.on_host:
        matrix[:, 2] = 0.05 * matrix[:, 2] - matrix[:, 1]
    filters, slopes = matrix.shape[1], _random(matrix.device, 3, *matrix.shape[:2], matrix.shape[1])
    products, squares = torch.cat([slopes[:2] / 20, (matrix @ matrix.mT)[None]]), matrix.square().sum(2)

    def work(backend: Portable) -> Sequence[Tensor]:
        stack = products.clone()
        inverse, cosecants = backend.to_cosines(stack, squares, matrix, filters)
        return inverse, cosecants, stack.clone(), backend.from_cosines(stack, slopes.clone(), inverse, 0.5, squares)

    return work


def _trees(matrix: Tensor, tried: Portable) -> Work:
    """Trees are compared by their edges' lengths, as two edges may tie."""
    gram, filters = matrix @ matrix.mT, matrix.shape[1]

    def edges_of(backend: Portable) -> Edges:
        return Edges.between(*backend.spanning_tree(gram, True), filters, matrix.dtype)

    fixed, pushes = edges_of(Portable()), _random(matrix.device, len(matrix), 2 * filters)

    def work(backend: Portable) -> Sequence[Tensor]:
        lengths = backend.edge_lengths(edges_of(backend), matrix, gram).sort().values
        return lengths, backend.along_edges(fixed, matrix, pushes, pushes[:, :filters].clone())

    return work


ROUTES = {"products": _products, "transforms": _transforms, "cosines": _cosines, "trees": _trees}
