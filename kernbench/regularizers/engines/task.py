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

    @property
    def self_contained(self) -> bool:
        """Whether the options are plain data. A plug-in's could be a tensor that wants a gradient too."""
        return all(_plain(value) for value in self.options.values())

    def options_for(self, weight: Tensor, layout: Layout) -> Options:
        if self.penalty.for_size is None:
            return self.options
        filters = weight.shape[0]
        return self.penalty.for_size(self.options, (filters // layout.groups, weight.numel() // filters))


def _plain(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return all(_plain(item) for item in value)
    return value is None or isinstance(value, (str, int, float))
