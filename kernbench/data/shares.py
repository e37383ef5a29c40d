"""One process's share of the images, where several train one run."""

import math

import numpy as np
import torch
from torch import Tensor

from kernbench.data.images import Split
from kernbench.data.rows import pick
from kernbench.hardware.team import Team

LEAST = 2  # images in a share, as batch norm cannot take one


def of_batches(sizes: list[int], team: Team, partners: int) -> tuple[Tensor, Tensor, list[int]]:
    """The places in the epoch's order that this process takes, the weight of each, and how many make each step.

    A batch's weights sum to 1 over all processes. Its shares are equally long, so that all processes take the same
    course: where it does not divide, its first images fill them up and weigh nothing. So do the `partners`, the
    images just before a share, which mixup and cutmix need.
    """
    places, weights, start = [], [], 0
    for size in sizes:
        length = max(LEAST, math.ceil(size / team.size))
        first = team.rank * length
        rows = torch.arange(first - partners, first + length)
        places.append(start + rows % size)
        weights.append(((first <= rows) & (rows < size)) / size)
        start += size
    return torch.cat(places), torch.cat(weights), [len(each) for each in places]


def of_split(split: Split, team: Team) -> Split:
    """Each image is in one share. A share may be empty."""
    if team.size == 1:
        return split
    rows = np.array_split(np.arange(len(split.labels)), team.size)[team.rank]
    return Split(pick(split.images, rows), split.labels[rows])
