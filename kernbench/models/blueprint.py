"""What a network is built from."""

from typing import NamedTuple, Self

from torch import Tensor

from kernbench.runs.names import LIBRARIES

Statistics = tuple[Tensor, Tensor]  # each channel's mean and deviation, of pixels from 0 to 255


class Blueprint(NamedTuple):
    """`name` is as `names.model_name` spells it, and `size` is the images' height and width."""

    name: str
    channels: int = 3
    classes: int = 100
    size: tuple[int, int] = (32, 32)

    @classmethod
    def for_images(cls, name: str, shape: tuple[int, ...], classes: int) -> Self:
        """`shape` is (N, H, W, C). A library's models and weights are made for colour, so grey is repeated."""
        _, height, width, channels = shape
        in_colour = channels == 1 and name.partition("/")[0] in LIBRARIES
        return cls(name, 3 if in_colour else channels, classes, (height, width))
