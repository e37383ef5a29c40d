"""A penalty's gradient, made apart from the loss's and added to it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kernbench.hardware import streams
from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.engines.precision import working_dtype
from kernbench.regularizers.engines.replayed import Replayed


class _Started(NamedTuple):
    fork: streams.Fork
    versions: list[int]
    results: list[Tensor]


class Pushes:
    """On a GPU the penalty replays a graph of its own, which `start` sets going beside the network."""

    def __init__(self, regularizer: Regularizer) -> None:
        self.regularizer, self.replayed = regularizer, Replayed()
        regularizer.replayed = None  # the graph here holds more of the work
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
    def finish(self, noise: Tensor | None) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The value, some parameters, and the gradient in each. They hold until the next `start` or `finish`."""
        results, graph, weights = self.wait(), self.replayed.graph, self.regularizer.weights()
        self._weights = [weight.detach() for weight in weights]
        replayable = self._replayable(weights)
        if replayable:
            self.replayed.follow(self._work, self._weights, noise, *self.regularizer.options.values())
        if not (replayable and self.replayed.graph):
            results = self._work(self._weights, noise)
        elif results is None or self.replayed.graph is not graph:
            results = self.replayed.graph(noise)
        return results[0], *self._to_parameters(weights, results[1:])

    def _replayable(self, weights: list[Tensor]) -> bool:
        r = self.regularizer
        device = weights[0].device
        if (
            device.type != "cuda"
            or r.penalty.on_host
            or streams.capturing(device)
            or r.engine != "fast"
            or not r.penalty.head
        ):
            return False
        return all(type(w if w.is_leaf else w._base) is torch.nn.Parameter and w.device == device for w in weights)

    @torch.enable_grad()
    def _work(self, weights: Sequence[Tensor], noise: Tensor | None) -> list[Tensor]:
        """On leaves of its own: the parameters' nodes belong to the user's stream, and would break a capture."""
        leaves = [weight.detach().to(working_dtype(weight.dtype)).requires_grad_() for weight in weights]
        value = self.regularizer.at(leaves, noise)
        return [value.detach(), *torch.autograd.grad(value, leaves, materialize_grads=True)]

    def _to_parameters(self, weights: list[Tensor], pushes: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Most weights are parameters. The others are cut, computed or gathered from some."""
        found = {weight: push for weight, push in zip(weights, pushes, strict=True) if weight.is_leaf}
        if made := [(weight, push) for weight, push in zip(weights, pushes, strict=True) if not weight.is_leaf]:
            parameters, (outputs, slopes) = self.regularizer.parameters(), zip(*made, strict=True)
            for parameter, push in zip(
                parameters, torch.autograd.grad(outputs, parameters, slopes, allow_unused=True), strict=True
            ):
                if push is not None:
                    found[parameter] = found[parameter] + push if parameter in found else push
        return list(found), list(found.values())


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
