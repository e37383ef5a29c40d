"""The fast engine as a CUDA graph of its own, so that an eager loop pays for one launch instead of a hundred."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kernbench.hardware import streams
from kernbench.hardware.trials import Action, Verdict, largest_error, trial
from kernbench.regularizers.engines.fast import value_and_gradients
from kernbench.regularizers.engines.task import Task

ROUTE = "the penalty's own graph"
_SETTLED = 3  # calls in a row on the same memory, before that is worth a capture
_MOST_CAPTURES = 4
_TOLERANCE = 1e-5

Work = Callable[[Sequence[Tensor], Tensor | None], list[Tensor]]  # from weights and noise to the value and gradients


class Replayed:
    """A graph reads fixed addresses, so it serves while the weights stay put.

    `graph`, once there is one, takes the noise. Each call of it overwrites the results of the one before.
    """

    def __init__(self, capture: streams.Capture = streams.capture_cuda) -> None:
        self.verdict: Verdict | None = None
        self.graph: Callable[[Tensor | None], list[Tensor]] | None = None
        self._capture, self._captures = capture, 0
        self._seen: tuple[object, ...] = ()
        self._weights: list[Tensor] = []  # which keeps their memory from being given to anything else
        self._calls = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy or a pickle starts afresh, as its weights lie elsewhere."""
        return Replayed, ()

    def __call__(self, task: Task, weights: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        """Stands in for `value_and_gradients`."""

        def work(weights: Sequence[Tensor], noise: Tensor | None) -> list[Tensor]:
            value, gradients = value_and_gradients(task._replace(noise=noise), weights)
            return [value, *gradients]

        self.follow(work, weights, task.noise, *task.options.values())
        if self.graph is None:
            return value_and_gradients(task, weights)
        value, *gradients = self.graph(task.noise)
        return value.clone(), torch._foreach_mul(gradients, 1.0)

    def follow(self, work: Work, weights: Sequence[Tensor], noise: Tensor | None, *settings: object) -> None:
        """Drop the graph if the weights have moved or the settings changed, and capture one once they settle."""
        seen = (*((w.data_ptr(), w.shape, w.stride(), w.dtype) for w in weights), *settings)
        if seen != self._seen:
            self._seen, self._calls, self.graph = seen, 0, None
            self._weights = [weight.detach() for weight in weights]
        self._calls += 1
        if self._calls == _SETTLED and self._captures < _MOST_CAPTURES:
            self._try(work, self._weights, noise)

    def _try(self, work: Work, weights: list[Tensor], noise: Tensor | None) -> None:
        slot = None if noise is None else torch.zeros_like(noise)
        results: list[Tensor] = []
        replays: list[Callable[[], None]] = []

        def record() -> None:
            results[:] = work(weights, slot)

        def graph(noise: Tensor | None) -> list[Tensor]:
            if slot is not None and noise is not None:
                slot.copy_(noise)
            replays[0]()
            return results

        def set_up() -> tuple[float, Action, Action]:
            replays.append(self._capture(record))
            for result in results:  # so that a replay that does nothing shows
                result.zero_()
            return largest_error(graph(noise), work(weights, noise)), lambda: graph(noise), lambda: work(weights, noise)

        with torch.cuda.device_of(weights[0]):
            self.verdict = trial(ROUTE, weights[0].device, _TOLERANCE, set_up)
        self._captures = self._captures + 1 if self.verdict.taken else _MOST_CAPTURES
        self.graph = graph if self.verdict.taken else None
