"""Running a step as a CUDA graph, but only after seeing the graph give the eager step's result."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from kernbench.data.augment import Batch
from kernbench.training.step import Rates, Step

Capture = Callable[[Callable[[], None]], Callable[[], None]]  # records a function, and returns its replay

# How far a replay may be from an eager step, as a share of the step's change. The forward pass is
# deterministic; cuDNN's backward pass adds in no fixed order, and may do so in bfloat16.
_FORWARD_TOLERANCE, _UPDATE_TOLERANCE = 1e-3, 2e-2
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


class Stepper:
    """Calls a step: through a graph for each batch size where it can, and otherwise eagerly.

    The rates are constants of a graph, so each change of rates captures and checks new ones.
    `eager_reason` says why the step ever had to do without.
    """

    def __init__(self, step: Step, capture: Capture | None = None) -> None:
        self.step = step
        self.capture = capture or (capture_cuda if step.device.type == "cuda" else None)
        self.eager_reason: str | None = None
        self._graphs: dict[int, tuple[Sequence[Tensor], Callable[[], None]]] = {}
        self._ready: tuple[object, ...] = ()

    def __call__(self, batch: Batch) -> None:
        inputs = self.step.inputs(batch)
        if len(batch.indices) not in self._graphs:
            return self.step(*inputs)
        _replay(*self._graphs[len(batch.indices)], inputs)

    def prepare(self, rates: Rates, batches: Sequence[Batch]) -> None:
        """Set the rates, and do all one-off work for such batches now. The training state is unchanged."""
        step = self.step
        step.set_rates(rates)
        examples = {len(batch.indices): batch for batch in batches}
        ready = (sorted(examples), rates if self.capture else bool(step.active))
        if ready == self._ready:
            return
        self._ready, self._graphs = ready, {}
        for batch in examples.values():
            with _undone(step):
                step(*step.inputs(batch))
        if self.capture is None or (self.eager_reason and step.active):
            return
        try:
            if step.active and step.active.method.on_host:
                raise RuntimeError(f"{step.active.method.name} computes on the host")
            self._graphs = {size: self._checked_graph(self.capture, batch) for size, batch in examples.items()}
        except Exception as error:
            self.eager_reason = str(error).strip().partition("\n")[0] or type(error).__name__
            log.warning("the step runs eagerly, without a CUDA graph: %s", self.eager_reason)

    def _checked_graph(self, capture: Capture, batch: Batch) -> tuple[Sequence[Tensor], Callable[[], None]]:
        step = self.step
        slots = [tensor.clone() for tensor in step.inputs(batch)]
        with _undone(step):
            replay = capture(lambda: step(*slots))
            # Other images, draws and weights than those captured, so that anything baked in shows.
            inputs = step.inputs(Batch((batch.indices + 1) % len(step.images), batch.draws.roll(1, 0)))
            step(*inputs)
            step.totals.zero_()
            expected = _change(step, lambda: step(*inputs))
            got = _change(step, lambda: _replay(slots, replay, inputs))
        for name, change in expected.items():
            tolerance = _FORWARD_TOLERANCE if name in ("loss", "penalty") else _UPDATE_TOLERANCE
            if not (got[name] - change).norm() <= tolerance * change.norm():
                raise RuntimeError(f"the captured step's {name} differed from the eager step's")
        return slots, replay


def _replay(slots: Sequence[Tensor], replay: Callable[[], None], inputs: Sequence[Tensor]) -> None:
    for slot, tensor in zip(slots, inputs, strict=True):
        slot.copy_(tensor)
    replay()


@contextlib.contextmanager
def _undone(step: Step) -> Iterator[dict[str, Tensor]]:
    """Put the training state and torch's generators back afterwards. Yields the state as it was."""
    before = {name: tensor.clone() for name, tensor in step.state().items()}
    try:
        with torch.random.fork_rng([step.device] if step.device.type == "cuda" else []):
            yield before
    finally:
        step.load(before)


def _change(step: Step, action: Callable[[], None]) -> dict[str, Tensor]:
    """What the action would add to the loss, the penalty, and each part of the state."""
    with _undone(step) as before:
        action()
        changes = {name: (tensor - before[name]).flatten().float() for name, tensor in step.state().items()}
    loss, penalty = changes.pop("totals")
    weights = {f"model.{name}" for name in step.momenta}
    parts: dict[str, list[Tensor]] = {}
    for name, change in changes.items():
        kind = "update" if name in weights else "momentum" if name.startswith("momentum.") else name.rpartition(".")[2]
        parts.setdefault(kind, []).append(change)
    return {"loss": loss, "penalty": penalty} | {kind: torch.cat(part) for kind, part in parts.items()}
