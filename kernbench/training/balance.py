"""The `auto` coefficient of a run, from its first steps."""

from collections.abc import Sequence

from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.balance import PATIENCE, balanced
from kernbench.runs.schedule import rate_share
from kernbench.runs.settings import Settings
from kernbench.training.rehearsal import undone
from kernbench.training.step import Batch, Rates, Step


def balanced_coefficients(
    step: Step, settings: Settings, batches: Sequence[Batch], regularizers: Sequence[Regularizer], strength: float
) -> list[float | None]:
    """Takes plain steps until the loss reaches each regularizer's layers, and undoes them.

    None where there is still no gradient to go by. A longer warm-up is hurried through in these steps.
    """
    found: list[float | None] = [None] * len(regularizers)
    warmup = min(settings.lr_warmup * settings.epochs * len(batches), PATIENCE)
    with undone(step):
        for taken in range(PATIENCE):
            step.set_rates(Rates(settings.lr[0] * rate_share(taken, warmup), settings.weight_decay[0], 0))
            step.loss(batches[taken % len(batches)]).backward()
            for place, regularizer in enumerate(regularizers):
                if found[place] is None:
                    found[place] = balanced(regularizer, step.model.parameters(), strength, taken + 1 < PATIENCE)
            found = step.team.agreed(found)
            if None not in found:
                break
            step.update()
    return found
