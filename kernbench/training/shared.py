"""A step that several processes take together, each on its share of the batch, under DistributedDataParallel."""

import contextlib
import functools

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from kernbench.data.augment import DeviceImages
from kernbench.regularizers.pushes import add_gradients
from kernbench.training import draws
from kernbench.training.step import Batch, Step, logits

EAGER = "it is shared among several devices"


class SharedStep(Step):
    """Every process keeps the same weights, totals and generators. So the leader's checkpoint serves them all."""

    source: DeviceImages
    random = False  # the network draws, as dropout does, and must draw other numbers for each share

    @functools.cached_property
    def _network(self) -> nn.Module:
        # A network may leave layers out of its forward pass, always or at random.
        return DistributedDataParallel(self.model, find_unused_parameters=True)

    def __call__(self, batch: Batch, noise: Tensor | None, overlap: bool = False) -> None:
        """The penalty's gradient is averaged with the loss's. So it counts once, and rounds alike everywhere."""
        team, penalty = self.team, None
        if self.active:
            penalty, pushes = self.penalty(self.active, noise)
            add_gradients(self._penalised, pushes)
        loss = self.loss(batch)
        loss.backward()
        counted = self.source.weights(batch).count_nonzero().float()
        mean, size = team.summed(torch.stack([loss.detach() / team.size, counted]))
        self.totals[0] += mean * size
        if penalty is not None:
            self.totals[1] += penalty * size
        self.update()

    def loss(self, batch: Batch) -> Tensor:
        """Its mean over the processes, which is what the gradients become, is the whole batch's loss."""
        team, (x, y) = self.team, self.source.take(batch)
        with draws.of_rank(team.rank, self.device) if self.random else contextlib.nullcontext():
            scores = logits(self._network, self.precision, x)
        losses = nn.functional.cross_entropy(scores, y, reduction="none", label_smoothing=self.label_smoothing)
        return team.size * (losses * self.source.weights(batch)).sum()
