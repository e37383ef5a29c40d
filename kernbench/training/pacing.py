"""A method's step timed in turn with the plain one, so that a drifting machine cannot fake their ratio."""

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
    """For a penalty, the plain step is the run's own with the coefficient at 0. For hooks it is a second network's.

    A method with both has three kinds of step, and is not paced.
    """

    def __init__(self, stepper: Stepper, settings: Settings, paces: list[Pace]) -> None:
        self.paces = paces  # the record's own, which grow
        self.own, self.settings, self.method = stepper, settings, stepper.step.treatment.method
        self._plain: Stepper | None = None
        on = [value_at(settings.coefficient, epoch) > 0 or not self.method.penalty for epoch in range(settings.epochs)]
        self.epochs_on = sum(on)

    def before_epoch(self, epoch: int, batches: Sequence[Batch]) -> None:
        """In the first epochs of the method's work, and at each change of coefficient. It leaves no trace."""
        step, so_far = self.own.step, len(self.paces)
        due = so_far < _ENOUGH or epoch in self.settings.coefficient
        paced = not self.method.penalty if self.method.hooks else step.active is not None
        if not (due and paced):
            return
        count = max(math.ceil(_LEAST / self.epochs_on), min(_MOST_AT_ONCE, len(batches) // _STEPS_A_PAIR))
        try:
            with undone(step):
                self.paces += self._pairs(epoch, batches, range(so_far, so_far + count))
        except (RuntimeError, MemoryError) as error:
            if step.team.size > 1 or not memory.ran_out(error):  # the others would wait for this one
                raise
        if self.method.hooks and len(self.paces) >= _ENOUGH:
            self._plain = None  # which frees its network

    @property
    def plain(self) -> Stepper:
        if self._plain is None and self.method.hooks:
            self._plain = Stepper(self.own.step.without_method(), self.own.capture, bool(self.own.step.compiled))
        if self._plain is None:
            self._plain = Stepper(self.own.step, self.own.capture)
        return self._plain

    def _pairs(self, epoch: int, batches: Sequence[Batch], turns: range) -> list[Pace]:
        step, batch = self.own.step, batches[0]
        repeats = _GPU_REPEATS if step.device.type == "cuda" else 1
        rates = {self.own: step.rates._replace(lr=0), self.plain: step.rates._replace(lr=0, coefficient=0)}
        self.plain.prepare(rates[self.plain], [batch])
        if self.plain.eager_reason:  # it would be slower than a plain run's step
            return []

        def milliseconds(stepper: Stepper) -> float:
            stepper.step.set_rates(rates[stepper])
            return 1e3 * seconds_a_call(lambda: stepper(batch), repeats, step.device)

        share = 0.0  # of a step, in what is done once an epoch
        if self.method.before_epoch:
            share = 1e3 * seconds_a_call(step.treatment.before_epoch, 1, step.device) / len(batches)
        paces = []
        for turn in turns:
            order = (self.plain, self.own) if turn % 2 else (self.own, self.plain)
            times = {stepper: milliseconds(stepper) for stepper in order}
            paces.append(Pace(epoch=epoch + 1, plain_ms=times[self.plain], own_ms=times[self.own] + share))
        return paces
