"""The `auto` coefficient: the one at which the penalty's gradient is a set share of the loss's."""

import logging
import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.layers.weights import gathered
from kernbench.regularizers.names import STRENGTH
from kernbench.regularizers.pushes import in_parameters

PATIENCE = 100  # steps to wait for the loss to reach the covered layers
_REACHED = 0.05  # their gradient's typical entry, as a share of the whole network's
_NUDGE = 0.1  # of each weight's size
_STEEPER = 2.0  # a nudge multiplies the gradient by more than this only near a minimum
NOTHING = "the loss or the penalty has no gradient in the covered layers. Give the coefficient as a number."
_ROUNDING = 1e-6  # a penalty that changes by a smaller share over the weights' whole length is flat
_LEAST_VALUE = 1e-3  # as a value near 0 may itself be rounding
log = logging.getLogger(__name__)


def balanced(
    regularizer: Regularizer, parameters: Iterable[Tensor], strength: float = STRENGTH, patient: bool = True
) -> float | None:
    """From the loss's gradient in `parameters`, which are the network's. None if there is nothing to go by yet.

    A branch that ends in a zero scale, as in many ResNets, gets next to no gradient in the first steps.
    While `patient`, that counts as nothing.
    """
    covered = regularizer.parameters()
    loss, everywhere = (_gradients(some) for some in (covered, parameters))
    theirs = _norm(loss)
    if not 0 < theirs < math.inf or (patient and _typical(loss) < _REACHED * _typical(everywhere)):
        return None
    ours = _penalty_slope(regularizer)
    return strength * theirs / ours if 0 < ours < math.inf else None


@torch.enable_grad()
def _penalty_slope(regularizer: Regularizer) -> float:
    """Near a minimum the slope says nothing of the penalty's scale, and dividing by it would wreck training."""
    generator = torch.Generator().manual_seed(0)
    noise, weights = regularizer.draw(generator), regularizer.weights()
    value, *slopes = regularizer.gradients_at(weights, noise)
    _, *nearby = regularizer.gradients_at([_nudged(weight, generator) for weight in weights], noise)
    here, there = _norm(slopes), _norm(nearby)
    if max(here, there) * _norm(weights) < _ROUNDING * max(abs(value.item()), _LEAST_VALUE):
        return 0.0
    if there > _STEEPER * here:
        log.warning("%s starts near its minimum, so auto goes by its gradient a little way off", regularizer.name)
        slopes = nearby
    return _norm(list(in_parameters(regularizer, weights, slopes).values()))


def _nudged(weight: Tensor, generator: torch.Generator) -> Tensor:
    change = torch.randn(weight.shape, generator=generator, device="cpu").to(weight)
    return weight.detach().add(change, alpha=_NUDGE * _typical([weight]))


def _gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [p.grad for p in parameters if p.grad is not None and not p.grad.is_sparse]


def _norm(tensors: Sequence[Tensor]) -> float:
    """Squares are summed in float32 at least. A sharded tensor gives every rank the whole one's norm."""
    norms = [torch.linalg.vector_norm(tensor.detach().float()) for tensor in tensors]
    return math.hypot(*(float(gathered(norm)) for norm in norms))


def _typical(tensors: Sequence[Tensor]) -> float:
    return _norm(tensors) / math.sqrt(max(1, sum(tensor.numel() for tensor in tensors)))
