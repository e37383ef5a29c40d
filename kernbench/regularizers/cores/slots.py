"""Where a module keeps a covered weight, and how that weight reads as matrices."""

from typing import NamedTuple

from torch import Tensor, nn

from kernbench.errors import InputError


class Slot(NamedTuple):
    """The weight is the module's `attribute`. Its filters are its rows, or its columns if `transposed`.

    They come in `groups` that have nothing to do with each other, as attention's q, k and v do.
    """

    attribute: str = "weight"
    groups: int = 1
    transposed: bool = False

    def parameter(self, module: nn.Module) -> Tensor:
        weight = module._parameters.get(self.attribute)
        if weight is None or hasattr(weight, "full_tensor"):
            raise InputError("its weight is sharded, pruned or parametrised already. Leave it out with layers.")
        return weight

    def matrices(self, weight: Tensor) -> Tensor:
        """(groups, M, D)"""
        rows = weight.T if self.transposed else weight
        return rows.reshape(self.groups, len(rows) // self.groups, -1)

    def weight(self, matrices: Tensor, like: Tensor) -> Tensor:
        """The inverse of `matrices`."""
        rows = matrices.flatten(0, 1).to(like.dtype)
        return rows.T if self.transposed else rows.reshape(like.shape)
