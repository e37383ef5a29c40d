"""One training step: take a batch, forward, penalty, backward, update. It never waits for the host."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from kernbench.hardware.streams import Fork
from kernbench.hardware.team import ALONE, Team
from kernbench.models.specimen import contiguous_inputs
from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.pushes import add_gradients
from kernbench.regularizers.treatment import Choice, Treatment
from kernbench.training import optimizers

Batch = Sequence[Tensor]  # whatever its source makes inputs from, with one entry of each tensor an image


class Source(Protocol):
    @property
    def device(self) -> torch.device: ...

    def take(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The network's inputs and their labels, by operations that a CUDA graph can hold."""


class Rates(NamedTuple):
    lr: float
    weight_decay: float
    coefficient: float


def logits(model: nn.Module, precision: str, x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, torch.bfloat16, precision == "bf16", cache_enabled=False):
        return model(x).float()


def network_loss(source: Source, model: nn.Module, precision: str, batch: Batch, smoothing: float = 0.0) -> Tensor:
    x, y = source.take(batch)
    return nn.functional.cross_entropy(logits(model, precision, x), y, label_smoothing=smoothing)


Loss = Callable[[Source, nn.Module, str, Batch, float], Tensor]


class Step:
    """`totals` accumulates the loss and the penalty, each times the number of images.

    The learning rate and the coefficient are tensors on the device, so a captured step follows them.
    torch.optim takes weight decay only as a number, so that is among the step's `constants`.
    `compiled` has, by batch size, what to call in place of `network_loss`.
    """

    def __init__(
        self,
        source: Source,
        make_model: Callable[[], nn.Module],
        make_optimizer: optimizers.MakeOptimizer,
        choice: Choice,
        precision: str,
        label_smoothing: float = 0.0,
        channels_last: bool = True,
        team: Team = ALONE,
    ) -> None:
        self.source, self.device, self.precision = source, source.device, precision
        self.label_smoothing, self.team = label_smoothing, team
        self.without_method = functools.partial(
            type(self), source, make_model, make_optimizer, Choice(), precision, label_smoothing, channels_last, team
        )
        self.model = make_model()
        self.treatment = Treatment(self.model, choice)
        self.regularizer = self.treatment.regularizer
        self.model.to(self.device)
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
        else:
            self.model.register_forward_pre_hook(contiguous_inputs)
        self.compiled: dict[int, Loss] = {}
        self._penalised = self.regularizer.parameters() if self.regularizer else []
        self.totals = torch.zeros(2, device=self.device)
        self.lr, self.coefficient = (torch.zeros((), device=self.device) for _ in range(2))
        self.optimizer = make_optimizer(self.model)
        self.set_rates(Rates(0, 0, 0))
        optimizers.create_state(self.optimizer)

    def set_rates(self, rates: Rates) -> None:
        self.rates = rates
        self.lr.fill_(rates.lr)
        self.coefficient.fill_(rates.coefficient)
        for group in self.optimizer.param_groups:
            group.update(lr=self.lr, weight_decay=rates.weight_decay if group.get(optimizers.DECAYED, True) else 0)

    @property
    def active(self) -> Regularizer | None:
        """The regularizer, unless its coefficient is 0."""
        return self.regularizer if self.rates.coefficient else None

    @property
    def constants(self) -> tuple[object, ...]:
        """What a captured step cannot follow."""
        return self.active is not None, self.rates.weight_decay

    def draw(self) -> Tensor | None:
        """The penalty's random numbers for one step, if it uses any."""
        return self.active.draw() if self.active else None

    def __call__(self, batch: Batch, noise: Tensor | None, overlap: bool = False) -> None:
        """A penalty reads only the weights. With `overlap`, it runs on a stream of its own beside the network."""
        size, regularizer = len(batch[0]), self.active
        with Fork("penalty", self.device, overlap) as fork:
            if regularizer:
                with fork.branch():
                    penalty, pushes = self.penalty(regularizer, noise)
            loss = self.loss(batch)
            self.totals[0].add_(loss.detach(), alpha=size)
            loss.backward()
        if regularizer:
            self.totals[1].add_(penalty, alpha=size)
            add_gradients(self._penalised, pushes)
        self.update()

    def penalty(self, regularizer: Regularizer, noise: Tensor | None) -> tuple[Tensor, Sequence[Tensor | None]]:
        """Its value, and the coefficient times its gradient in each penalised parameter."""
        penalty = regularizer(noise)
        pushes = torch.autograd.grad(penalty, self._penalised, self.coefficient, allow_unused=True)
        return penalty.detach(), pushes  # or the network's gradients would accumulate on the penalty's stream

    def loss(self, batch: Batch) -> Tensor:
        network = self.compiled.get(len(batch[0]), network_loss)
        return network(self.source, self.model, self.precision, batch, self.label_smoothing)

    def update(self) -> None:
        """By the gradients that the parameters have."""
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.treatment.after_step()

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes; these are the tensors themselves, not copies."""
        weights = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        return weights | optimizers.state_of(self.optimizer, self.model) | {"totals": self.totals}

    def load(self, state: dict[str, Tensor]) -> None:
        """In place, so that captured graphs stay valid."""
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.optimizer.zero_grad()
