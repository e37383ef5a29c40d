"""A small network and its loop, and the same loop with the penalty as a term of the loss."""

import torch
from torch import nn

import kernbench

COEFFICIENT = 0.05


class Net(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.stem, self.a, self.b = nn.Conv2d(3, 6, 3), nn.Conv2d(6, 8, 3), nn.Conv2d(8, 8, 3, stride=2)
        self.fc = nn.Linear(8, 4)

    def forward(self, x):
        return self.fc(self.b(self.a(self.stem(x).tanh()).tanh()).mean((2, 3)))


def batch(step, device="cpu"):
    generator = torch.Generator().manual_seed(step)
    x, y = torch.randn(8, 3, 9, 9, generator=generator), torch.randint(4, (8,), generator=generator)
    return [each.to(device, non_blocking=True) for each in (x, y)]


def loss_at(model, step, part=slice(None)):
    x, y = batch(step, next(model.parameters()).device)
    return nn.functional.cross_entropy(model(x[part]), y[part])


def sgd(model, **more):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-3, **more)


def adamw(model, **more):
    return torch.optim.AdamW(model.parameters(), lr=0.01, **more)


def train(model, optimizer, steps=range(3), term=lambda step: 0):
    for step in steps:
        optimizer.zero_grad()
        (loss_at(model, step) + term(step)).backward()
        optimizer.step()
    return model


def with_loss_term(name="eadk", coefficient=COEFFICIENT, make_optimizer=sgd, steps=3, model=None, **options):
    model = Net() if model is None else model
    regularizer = kernbench.Regularizer(model, name, **options)
    return train(model, make_optimizer(model), range(steps), lambda step: coefficient * regularizer())


def attached(name="eadk", make_optimizer=sgd, model=None, coefficient=COEFFICIENT, **options):
    model = Net() if model is None else model
    optimizer = make_optimizer(model)
    return model, optimizer, kernbench.attach(model, optimizer, name, coefficient=coefficient, **options)


def first_auto_coefficient():
    model, optimizer, handle = attached(coefficient="auto")
    train(model, optimizer, [0])
    return handle.coefficient


def assert_same(model, other):
    torch.testing.assert_close(list(model.parameters()), list(other.parameters()))
