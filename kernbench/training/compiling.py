"""The network through `torch.compile`, if that gives the same step in less time."""

import logging

import torch

from kernbench.hardware.environment import COMPILED, SLOWER
from kernbench.hardware.trials import Action, Verdict, largest_error, trial
from kernbench.training.rehearsal import change, undone
from kernbench.training.step import Batch, Loss, Rates, Step, network_loss

# Fused operators round differently, and a deep network's gradient magnifies that. So the compiled step may be
# twice as far from the float32 step as the eager one is, and this much further.
_TOLERANCE = 5e-2
_MOST_VARIANTS = 256  # of model, batch size and precision in one process; torch's own limit is 8
log = logging.getLogger(__name__)
_verdicts: dict[tuple[object, ...], Verdict] = {}


def compile_network(step: Step, batch: Batch) -> Verdict:
    """For batches of this size. The first verdict on a network stands for its other runs, so all are alike."""
    from torch._inductor import config as inductor

    size, compiled = len(batch[0]), torch.compile(network_loss, fullgraph=True, dynamic=False)
    key = repr(step.model), size, step.precision, step.device

    def take(network: dict[int, Loss], precision: str = step.precision) -> None:
        before, step.compiled, step.precision = step.precision, network, precision
        try:
            step(batch, None)
        finally:
            step.precision = before

    def set_up() -> tuple[float, Action, Action]:
        fast, eager = lambda: take({size: compiled}), lambda: take({})
        exact = change(step, lambda: take({}, "fp32")).values()
        errors = [largest_error(change(step, way).values(), exact) for way in (fast, eager)]
        return max(0.0, errors[0] - 2 * errors[1]), fast, eager

    same_dropout = inductor.patch(fallback_random=True)  # as the eager step's, which it is checked against
    with undone(step), torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS), same_dropout:
        step.set_rates(Rates(lr=0.01, weight_decay=0, coefficient=0))
        if key not in _verdicts:
            _verdicts[key] = trial(COMPILED, step.device, _TOLERANCE, set_up)
            if _verdicts[key].outcome == SLOWER:
                log.info("the network stays uncompiled, as it is faster so on this device")
        elif _verdicts[key].taken:
            take({size: compiled})  # any compiling for this run's own images happens here
    step.compiled = {size: compiled} if _verdicts[key].taken else {}
    return _verdicts[key]
