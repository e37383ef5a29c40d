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


class Replayed:
    """Stands in for `value_and_gradients`. A graph reads fixed addresses, so it serves while the weights stay put."""

    def __init__(self, capture: streams.Capture = streams.capture_cuda) -> None:
        self.verdict: Verdict | None = None
        self._capture, self._captures = capture, 0
        self._seen: tuple[object, ...] = ()
        self._calls = 0
        self._graph: Callable[[Tensor | None], list[Tensor]] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy or a pickle starts afresh, as its weights lie elsewhere."""
        return Replayed, ()

    def __call__(self, task: Task, weights: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        seen = (*((w.data_ptr(), w.shape, w.stride(), w.dtype) for w in weights), *task.options.values())
        if seen != self._seen:
            self._seen, self._calls, self._graph = seen, 0, None
        self._calls += 1
        if self._calls == _SETTLED and self._captures < _MOST_CAPTURES:
            self._try(task, [weight.detach() for weight in weights])
        if self._graph is None:
            return value_and_gradients(task, weights)
        value, *gradients = self._graph(task.noise)
        return value, gradients

    def _try(self, task: Task, weights: list[Tensor]) -> None:
        slot = None if task.noise is None else torch.zeros_like(task.noise)
        results: list[Tensor] = []
        replays: list[Callable[[], None]] = []

        def eager(noise: Tensor | None) -> list[Tensor]:
            value, gradients = value_and_gradients(task._replace(noise=noise), weights)
            return [value, *gradients]

        def record() -> None:
            results[:] = eager(slot)

        def graph(noise: Tensor | None) -> list[Tensor]:
            if slot is not None and noise is not None:
                slot.copy_(noise)
            replays[0]()
            return [results[0].clone(), *torch._foreach_mul(results[1:], 1.0)]  # the next replay overwrites these

        def set_up() -> tuple[float, Action, Action]:
            replays.append(self._capture(record))
            for result in results:  # so that a replay that does nothing shows
                result.zero_()
            error = largest_error(graph(task.noise), eager(task.noise))
            return error, lambda: graph(task.noise), lambda: eager(task.noise)

        with torch.cuda.device_of(weights[0]):
            self.verdict = trial(ROUTE, weights[0].device, _TOLERANCE, set_up)
        self._captures = self._captures + 1 if self.verdict.taken else _MOST_CAPTURES
        self._graph = graph if self.verdict.taken else None
