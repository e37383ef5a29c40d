"""A GPU's backend: Triton programs for float32, on each route that has earned its place on the device."""

import functools
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from kernbench.errors import describe
from kernbench.hardware import ranks, streams
from kernbench.hardware.trials import Verdict
from kernbench.regularizers.backends import probes
from kernbench.regularizers.backends.portable import Edges, Portable
from kernbench.regularizers.backends.programs import cosines, products, transforms, trees

Result = TypeVar("Result")
_LEAST_SIDE = 32  # of a product; a smaller one would leave most of a tile empty
_PORTABLE = Portable()


class Triton(Portable):
    """Takes every route, untried."""

    def _by(self, route: str, operand: Tensor, fast: Callable[[], Result], portable: Callable[[], Result]) -> Result:
        return fast() if operand.dtype == torch.float32 else portable()

    def product(self, left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
        return self._product(left, right, out, symmetric=False)

    def gram(self, rows: Tensor) -> Tensor:
        return self._product(rows, rows.mT, None, symmetric=True)

    def _product(self, left: Tensor, right: Tensor, out: Tensor | None, symmetric: bool) -> Tensor:
        portable = functools.partial(_PORTABLE.product, left, right, out)
        if min(*left.shape[1:], right.shape[2]) < _LEAST_SIDE:
            return portable()
        return self._by("products", left, lambda: products.product(left, right, out, symmetric), portable)

    def mix(self, weights: Tensor, source: Tensor, out: Tensor, scale: float = 1.0) -> None:
        fast = functools.partial(transforms.mix, weights, source.unsqueeze(2), out.unsqueeze(2), float(scale))
        self._by("transforms", source, fast, lambda: _PORTABLE.mix(weights, source, out, scale))

    def mix_mirrored(self, weights: Tensor, source: Tensor, out: Tensor) -> None:
        fast = functools.partial(transforms.mix, weights, source.unsqueeze(1), out.unsqueeze(1), 1.0)
        self._by("transforms", source, fast, lambda: _PORTABLE.mix_mirrored(weights, source, out))

    def to_cosines(self, stack: Tensor, squares: Tensor, matrix: Tensor, filters: int) -> tuple[Tensor, Tensor]:
        given = stack, squares, matrix, filters
        return self._by("cosines", stack, lambda: cosines.to_cosines(*given), lambda: _PORTABLE.to_cosines(*given))

    def from_cosines(self, stack: Tensor, slopes: Tensor, inverse: Tensor, scale: float, own: Tensor) -> Tensor:
        given = stack, slopes.contiguous(), inverse, float(scale), own
        return self._by("cosines", stack, lambda: cosines.from_cosines(*given), lambda: _PORTABLE.from_cosines(*given))

    def spanning_tree(self, gram: Tensor, antipodal: bool) -> tuple[Tensor, Tensor]:
        portable = functools.partial(_PORTABLE.spanning_tree, gram, antipodal)
        if 2 * gram.shape[1] > trees.MOST_POINTS:
            return portable()
        return self._by("trees", gram, lambda: trees.spanning_tree(gram, antipodal), portable)

    def edge_lengths(self, edges: Edges, matrix: Tensor, gram: Tensor) -> Tensor:
        portable = functools.partial(_PORTABLE.edge_lengths, edges, matrix, gram)
        return self._by("trees", matrix, lambda: trees.edge_lengths(edges, matrix), portable)

    def along_edges(self, edges: Edges, matrix: Tensor, pushes: Tensor, own: Tensor) -> Tensor:
        given = edges, matrix, pushes.contiguous(), own.contiguous()
        return self._by("trees", matrix, lambda: trees.along_edges(*given), lambda: _PORTABLE.along_edges(*given))


class Tried(Triton):
    """Tries each route on its device when it is first needed, and drops one that fails later."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.verdicts: dict[str, Verdict] = {}

    @property
    def routes(self) -> dict[str, str]:
        return {route: verdict.outcome for route, verdict in self.verdicts.items()}

    def with_every_route(self) -> Portable:
        return Triton()

    def verdict(self, route: str) -> Verdict:
        if route not in self.verdicts:
            self.verdicts[route] = probes.try_route(route, self.with_every_route(), self.device)
            # Replicas that chose by the clock could choose differently, and their weights would drift apart.
            self.verdicts[route].timed = not ranks.distributed()
        return self.verdicts[route]

    def _by(self, route: str, operand: Tensor, fast: Callable[[], Result], portable: Callable[[], Result]) -> Result:
        untried = route not in self.verdicts and streams.capturing(self.device)  # a trial cannot run in a capture
        if operand.dtype == torch.float32 and not untried and self.verdict(route).taken:
            try:
                return fast()
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # new sizes are compiled anew, before anything is written
                self.verdicts[route].fail(describe(error))
        return portable()
