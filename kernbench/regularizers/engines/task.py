"""What every engine is given beside the weights."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.methods.method import Options, Penalty


class Task(NamedTuple):
    """`layouts` has one entry for each weight, and `noise` one for each filter of each weight."""

    penalty: Penalty
    options: Options
    layouts: Sequence[Layout]
    noise: Tensor | None
    normalize: bool = False

    def options_for(self, weight: Tensor, layout: Layout) -> Options:
        if self.penalty.for_size is None:
            return self.options
        filters = weight.shape[0]
        return self.penalty.for_size(self.options, (filters // layout.groups, weight.numel() // filters))
