"""A step as a CUDA graph, which is used only after it has given the eager step's result."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kernbench.errors import RunError
from kernbench.hardware import streams
from kernbench.hardware.trials import largest_error
from kernbench.training.rehearsal import change, undone
from kernbench.training.step import Batch, Step

# How far a replay may be from an eager step, as a share of the step's change. The forward pass is
# deterministic; cuDNN's backward pass adds in no fixed order, and may do so in bfloat16.
_FORWARD_TOLERANCE, TOLERANCE = 1e-3, 2e-2
_ANY_RATE = 1e-3


class Graph(NamedTuple):
    """A captured step, the tensors that it reads its batch and its noise from, and its error when checked."""

    batch: Batch
    noise: Tensor | None
    replay: Callable[[], None]
    error: float = 0.0

    def __call__(self, batch: Batch, noise: Tensor | None) -> None:
        for slot, tensor in zip(self.batch, batch, strict=True):
            slot.copy_(tensor)
        if self.noise is not None and noise is not None:
            self.noise.copy_(noise)
        self.replay()


def checked_graph(step: Step, capture: streams.Capture, batch: Batch, spare: Batch, overlap: bool) -> Graph:
    """For batches like `batch`. The eager step that it is checked against has no overlap."""
    with undone(step):
        rates, slots, noise = step.rates, [tensor.clone() for tensor in batch], step.draw()
        with streams.never_waiting(step.device):
            step(slots, noise, overlap)
        graph = Graph(slots, noise, capture(lambda: step(slots, noise, overlap)))
        # Other images, draws, rates and weights than those captured, so that anything baked in shows.
        inputs = _unlike(batch, spare), step.draw()
        step.set_rates(rates._replace(lr=rates.lr / 2 or _ANY_RATE, coefficient=rates.coefficient / 2))
        step(*inputs)
        step.totals.zero_()
        expected, got = change(step, lambda: step(*inputs)), change(step, lambda: graph(*inputs))
    errors = {name: largest_error([got[name]], [expected[name]]) for name in expected}
    for name, error in errors.items():
        if error > (_FORWARD_TOLERANCE if name in ("loss", "penalty") else TOLERANCE):
            raise RunError(f"the captured step's {name} differed from the eager step's")
    return graph._replace(error=max(errors.values()))


def _unlike(batch: Batch, spare: Batch) -> Batch:
    """A batch of the same size in which every tensor differs, even if the spare is the batch itself."""
    pools = (torch.cat([others, own]) for others, own in zip(spare, batch, strict=True))
    return [pool[: len(batch[0])].roll(place, 0) for place, pool in enumerate(pools, 1)]
