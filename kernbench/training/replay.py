"""Running a step as a CUDA graph, but only after seeing the graph give the eager step's result."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kernbench.training.step import Batch, Rates, Step

Capture = Callable[[Callable[[], None]], Callable[[], None]]  # records a function, and returns its replay

# How far a replay may be from an eager step, as a share of the step's change. The forward pass is
# deterministic; cuDNN's backward pass adds in no fixed order, and may do so in bfloat16.
_FORWARD_TOLERANCE, _UPDATE_TOLERANCE = 1e-3, 2e-2
_ANY_RATE = 1e-3
log = logging.getLogger(__name__)


def capture_cuda(function: Callable[[], None]) -> Callable[[], None]:
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.stream(side):  # also restores the stream if the capture fails
            function()
            # A wait for the host would break the capture halfway. This finds it with a clean error.
            torch.cuda.set_sync_debug_mode("error")
            try:
                function()
            finally:
                torch.cuda.set_sync_debug_mode("default")
            with torch.cuda.graph(graph, stream=side):
                function()
    finally:
        main.wait_stream(side)
    return graph.replay


class _Graph(NamedTuple):
    """A captured step, and the tensors that it reads its batch and its noise from."""

    batch: Batch
    noise: Tensor | None
    replay: Callable[[], None]

    def __call__(self, batch: Batch, noise: Tensor | None) -> None:
        for slot, tensor in zip(self.batch, batch, strict=True):
            slot.copy_(tensor)
        if self.noise is not None and noise is not None:
            self.noise.copy_(noise)
        self.replay()


class Stepper:
    """Calls a step: through a graph for each batch size where it can, and otherwise eagerly.

    `eager_reason` says why the step ever had to do without.
    """

    def __init__(self, step: Step, capture: Capture | None = None) -> None:
        self.step = step
        self.capture = capture or (capture_cuda if step.device.type == "cuda" else None)
        self.eager_reason: str | None = None
        self._graphs: dict[int, _Graph] = {}
        self._ready: tuple[object, ...] = ()

    def __call__(self, batch: Batch) -> None:
        self._graphs.get(len(batch[0]), self.step)(batch, self.step.draw())

    def prepare(self, rates: Rates, batches: Sequence[Batch]) -> None:
        """Set the rates, and do all one-off work for such batches now. The training state is unchanged.

        Until the next call, `step.set_rates` may change whatever is not among the step's constants.
        """
        step = self.step
        step.set_rates(rates)
        examples = {len(batch[0]): batch for batch in batches}
        ready = (sorted(examples), step.constants if self.capture else step.active)
        if ready == self._ready:
            return
        self._ready, self._graphs = ready, {}
        for batch in examples.values():
            with _undone(step):
                step(batch, step.draw())
        if self.capture is None or (self.eager_reason and step.active):
            return
        try:
            if step.active and step.active.penalty.on_host:
                raise RuntimeError(f"{step.active.method.name} computes on the host")
            self._graphs = {size: self._checked(self.capture, batch, batches[0]) for size, batch in examples.items()}
        except Exception as error:
            self.eager_reason = str(error).strip().partition("\n")[0] or type(error).__name__
            log.warning("the step runs eagerly, without a CUDA graph: %s", self.eager_reason)

    def _checked(self, capture: Capture, batch: Batch, spare: Batch) -> _Graph:
        step, rates = self.step, self.step.rates
        slots, noise = [tensor.clone() for tensor in batch], step.draw()
        with _undone(step):
            graph = _Graph(slots, noise, capture(lambda: step(slots, noise)))
            # Other images, draws, rates and weights than those captured, so that anything baked in shows.
            inputs = _unlike(batch, spare), step.draw()
            step.set_rates(rates._replace(lr=rates.lr / 2 or _ANY_RATE, coefficient=rates.coefficient / 2))
            step(*inputs)
            step.totals.zero_()
            expected = _change(step, lambda: step(*inputs))
            got = _change(step, lambda: graph(*inputs))
        for name, change in expected.items():
            tolerance = _FORWARD_TOLERANCE if name in ("loss", "penalty") else _UPDATE_TOLERANCE
            if not (got[name] - change).norm() <= tolerance * change.norm():
                raise RuntimeError(f"the captured step's {name} differed from the eager step's")
        return graph


def _unlike(batch: Batch, spare: Batch) -> Batch:
    """A batch of the same size in which every tensor differs, even if the spare is the batch itself."""
    pools = (torch.cat([others, own]) for others, own in zip(spare, batch, strict=True))
    return [pool[: len(batch[0])].roll(place, 0) for place, pool in enumerate(pools, 1)]


@contextlib.contextmanager
def _undone(step: Step) -> Iterator[dict[str, Tensor]]:
    """Put the training state, the rates and torch's generators back afterwards. Yields the state as it was."""
    rates = step.rates
    before = {name: tensor.clone() for name, tensor in step.state().items()}
    try:
        with torch.random.fork_rng([step.device] if step.device.type == "cuda" else []):
            yield before
    finally:
        step.load(before)
        step.set_rates(rates)


def _change(step: Step, action: Callable[[], None]) -> dict[str, Tensor]:
    """What the action would add to the loss, the penalty, and each part of the state."""
    with _undone(step) as before:
        action()
        changes = {name: (tensor - before[name]).flatten().float() for name, tensor in step.state().items()}
    loss, penalty = changes.pop("totals")
    weights = {f"model.{name}" for name, _ in step.model.named_parameters()}
    parts: dict[str, list[Tensor]] = {}
    for name, change in changes.items():
        owner, *_, last = name.split(".")
        if name in weights:
            kind = "update"
        elif owner == "model":  # a buffer, such as running_mean
            kind = last
        else:  # of the optimiser, such as momentum
            kind = owner
        parts.setdefault(kind, []).append(change)
    return {"loss": loss, "penalty": penalty} | {kind: torch.cat(part) for kind, part in parts.items()}
