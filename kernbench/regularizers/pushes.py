"""A penalty's gradient, made apart from the loss's and added to it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kernbench.hardware import streams
from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.engines.replayed import Replayed


class _Started(NamedTuple):
    fork: streams.Fork
    versions: list[int]
    results: list[Tensor]


class Pushes:
    """On a GPU the penalty replays a graph of its own, which `start` sets going beside the network."""

    def __init__(self, regularizer: Regularizer) -> None:
        self.regularizer, self.replayed = regularizer, Replayed()
        self._weights: list[Tensor] = []
        self._started: _Started | None = None

    def start(self, noise: Tensor | None) -> None:
        """Begin on a side stream, from the weights as the work queued so far leaves them."""
        self.wait()
        if self.replayed.graph:
            fork = streams.Fork("pushes", self._weights[0].device, self._weights[0].is_cuda)
            with fork.branch():
                self._started = _Started(fork, self._versions(), self.replayed.graph(noise))

    def wait(self) -> list[Tensor] | None:
        """What was started, unless the weights have been changed since."""
        started, self._started = self._started, None
        if started is None:
            return None
        started.fork.join()
        return started.results if started.versions == self._versions() else None

    def _versions(self) -> list[int]:
        return [weight._version for weight in self._weights]

    @torch.enable_grad()
    def finish(self, noise: Tensor | None) -> tuple[Tensor, dict[Tensor, Tensor]]:
        """The value, and the gradient in each parameter. They hold until the next `start` or `finish`."""
        results, graph, weights = self.wait(), self.replayed.graph, self.regularizer.weights()
        self._weights = [weight.detach() for weight in weights]
        replayable = self.regularizer.replayable(weights)
        if replayable:
            self.replayed.follow(
                self.regularizer.gradients_at, self._weights, noise, *self.regularizer.options.values()
            )
            if results is None or self.replayed.graph is not graph:
                self.start(noise)  # on the side stream too: graphs share work memory, and must take turns
                results = self.wait()
        if results is None or not replayable:
            results = self.regularizer.gradients_at(self._weights, noise)
        return results[0], in_parameters(self.regularizer, weights, results[1:])


def in_parameters(
    regularizer: Regularizer, weights: Sequence[Tensor], slopes: Sequence[Tensor]
) -> dict[Tensor, Tensor]:
    """The gradient in each parameter. Most weights are one; the others are cut, computed or gathered from some."""
    pairs = list(zip(weights, slopes, strict=True))
    found = {weight: slope for weight, slope in pairs if weight.is_leaf}
    if made := [(weight, slope) for weight, slope in pairs if not weight.is_leaf]:
        parameters, (outputs, given) = regularizer.parameters(), zip(*made, strict=True)
        pushes = torch.autograd.grad(outputs, parameters, given, allow_unused=True)
        for parameter, push in zip(parameters, pushes, strict=True):
            if push is not None:
                found[parameter] = found[parameter] + push if parameter in found else push
    return found


@torch.no_grad()
def add_gradients(parameters: Sequence[Tensor], pushes: Sequence[Tensor | None], coefficient: float = 1) -> None:
    """In one launch."""
    gradients, additions = [], []
    for parameter, push in zip(parameters, pushes, strict=True):
        if push is None:
            continue
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        gradients.append(parameter.grad)
        additions.append(push)
    if gradients:
        torch._foreach_add_(gradients, additions, alpha=coefficient)
