"""One training step: augment, forward, penalty, backward, update. It never waits for the host."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kernbench.data.augment import Batch, DeviceImages
from kernbench.regularizers.api import Regularizer


class Rates(NamedTuple):
    lr: float
    weight_decay: float
    coefficient: float


class Step:
    """`totals` accumulates the loss and the penalty, each times the number of images."""

    def __init__(
        self, model: nn.Module, images: DeviceImages, regularizer: Regularizer | None, momentum: float, precision: str
    ) -> None:
        self.device = images.images.device
        self.model = model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.images, self.regularizer, self.precision = images, regularizer, precision
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=momentum, fused=True)
        # A zero buffer gives the same first step as none, and a graph or a checkpoint can refer to it.
        self.momenta = {name: torch.zeros_like(weight) for name, weight in model.named_parameters()}
        for name, weight in model.named_parameters():
            self.optimizer.state[weight]["momentum_buffer"] = self.momenta[name]
        self.totals = torch.zeros(2, device=self.device)
        self.rates = Rates(0, 0, 0)

    def set_rates(self, rates: Rates) -> None:
        self.rates = rates
        self.optimizer.param_groups[0].update(lr=rates.lr, weight_decay=rates.weight_decay)

    @property
    def active(self) -> Regularizer | None:
        """The regularizer, unless its coefficient is 0."""
        return self.regularizer if self.rates.coefficient else None

    def inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        """Everything that differs from step to step, as the arguments of a call."""
        noise = self.active.draw() if self.active else None
        return batch if noise is None else (*batch, noise)

    def __call__(self, indices: Tensor, draws: Tensor, noise: Tensor | None = None) -> None:
        x, y = self.images.take(Batch(indices, draws))
        loss = nn.functional.cross_entropy(self.logits(x), y)
        self.totals[0].add_(loss.detach(), alpha=len(y))
        if self.active:
            penalty = self.active(noise)
            self.totals[1].add_(penalty.detach(), alpha=len(y))
            loss = loss.add(penalty, alpha=self.rates.coefficient)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def logits(self, x: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16", cache_enabled=False):
            return self.model(x).float()

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes; these are the tensors themselves, not copies."""
        weights = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        return weights | {f"momentum.{name}": tensor for name, tensor in self.momenta.items()} | {"totals": self.totals}

    def load(self, state: dict[str, Tensor]) -> None:
        """In place, so that captured graphs stay valid."""
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.optimizer.zero_grad()

    @torch.no_grad()
    def evaluate(self, images: DeviceImages, batch_size: int) -> tuple[float, float]:
        """Top-1 and top-5 in percent. An image whose outputs are not finite counts as wrong."""
        self.model.eval()
        hits = torch.zeros(2, dtype=torch.int64, device=self.device)
        for pixels, labels in zip(images.images.split(batch_size), images.labels.split(batch_size), strict=True):
            logits = self.logits(images.normalised(pixels))
            found = (logits.topk(min(5, logits.shape[1])).indices == labels[:, None]) & logits.isfinite().all(1, True)
            hits += torch.stack([found[:, 0].sum(), found.sum()])
        self.model.train()
        top1, top5 = hits.tolist()
        return 100 * top1 / len(images), 100 * top5 / len(images)
