"""A penalised step timed in turn with the plain one, so that a drifting machine cannot fake their ratio."""

import math
from collections.abc import Sequence

from kernbench.hardware import memory
from kernbench.hardware.streams import seconds_a_call
from kernbench.runs.record import Pace
from kernbench.runs.schedule import value_at
from kernbench.runs.settings import Settings
from kernbench.training.rehearsal import undone
from kernbench.training.step import Batch
from kernbench.training.stepper import Stepper

_LEAST, _ENOUGH = 6, 40  # pairs in a run
_MOST_AT_ONCE, _STEPS_A_PAIR = 4, 6  # a few each epoch, so that some fall in a quiet spell
_GPU_REPEATS = 5  # steps in a sample, as each sample waits for the device once


class Pacer:
    """The plain step is the run's own with the coefficient at 0. So a method with other parts is not paced."""

    def __init__(self, stepper: Stepper, settings: Settings, paces: list[Pace]) -> None:
        self.paces = paces  # the record's own, which grow
        self.own, self.plain, self.settings = stepper, Stepper(stepper.step, stepper.capture), settings
        self.epochs_on = sum(value_at(settings.coefficient, epoch) > 0 for epoch in range(settings.epochs))

    def before_epoch(self, epoch: int, batches: Sequence[Batch]) -> None:
        """In the first penalised epochs, and at each change of coefficient. The training state is unchanged."""
        step, so_far = self.own.step, len(self.paces)
        due = so_far < _ENOUGH or epoch in self.settings.coefficient
        if not (due and step.active and len(step.treatment.method.parts) == 1):
            return
        count = max(math.ceil(_LEAST / self.epochs_on), min(_MOST_AT_ONCE, len(batches) // _STEPS_A_PAIR))
        try:
            with undone(step):
                self.paces += self._pairs(epoch, batches[0], range(so_far, so_far + count))
        except (RuntimeError, MemoryError) as error:
            if not memory.ran_out(error):
                raise

    def _pairs(self, epoch: int, batch: Batch, turns: range) -> list[Pace]:
        step = self.own.step
        repeats = _GPU_REPEATS if step.device.type == "cuda" else 1
        rates = {self.own: step.rates._replace(lr=0), self.plain: step.rates._replace(lr=0, coefficient=0)}
        self.plain.prepare(rates[self.plain], [batch])
        if self.plain.eager_reason:  # it would be slower than a plain run's step
            return []

        def milliseconds(stepper: Stepper) -> float:
            step.set_rates(rates[stepper])
            return 1e3 * seconds_a_call(lambda: stepper(batch), repeats, step.device)

        paces = []
        for turn in turns:
            order = (self.plain, self.own) if turn % 2 else (self.own, self.plain)
            times = {stepper: milliseconds(stepper) for stepper in order}
            paces.append(Pace(epoch=epoch + 1, plain_ms=times[self.plain], own_ms=times[self.own]))
        return paces
