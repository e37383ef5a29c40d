"""The `auto` coefficient."""

import pytest
import torch
from torch import nn

import kernbench
from kernbench.regularizers import balance
from tests.attach.loops import Net, adamw, attached, loss_at, sgd, train
from tests.helpers import NAMES


def norm_of(value, model):
    return torch.cat([each.flatten() for each in torch.autograd.grad(value, [model.a.weight, model.b.weight])]).norm()


@pytest.mark.parametrize(("given", "strength"), [({}, 0.1), ({"strength": 0.5}, 0.5)])
@pytest.mark.parametrize("name", NAMES)
def test_it_is_fixed_in_the_first_step_at_the_given_share(name, given, strength):
    model, optimizer, handle = attached(name, coefficient="auto", **given)
    expected = strength * norm_of(loss_at(model, 0), model) / norm_of(kernbench.Regularizer(model, name)(), model)
    assert handle.coefficient is None
    train(model, optimizer)
    assert handle.coefficient == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("make_optimizer", [sgd, adamw])
@pytest.mark.parametrize("off", [0, 1e-4])
@pytest.mark.parametrize("name", ["so", "dso", "eadk"])
def test_a_start_at_or_near_the_minimum_is_said_and_stays_stable(name, off, make_optimizer, caplog):
    model = Net()
    for layer in (model.a, model.b):
        nn.init.orthogonal_(layer.weight).data.mul_(1 + off)
    _, optimizer, handle = attached(name, make_optimizer, model, "auto")
    train(model, optimizer, [0] * 30)
    assert "near its minimum" in caplog.text and 0 < handle.coefficient < 1
    assert loss_at(model, 0) < 0.5 * loss_at(Net(), 0)


def test_a_penalty_without_any_gradient_is_said_and_never_divided_by(caplog, monkeypatch):
    monkeypatch.setattr(balance, "PATIENCE", 2)
    model, optimizer, handle = attached(coefficient="auto", normalize=True, target_angle=1)
    train(model, optimizer, range(5))
    assert handle.coefficient is None and caplog.text.count("has not acted") == 1
    plain = Net()
    assert all(map(torch.equal, model.parameters(), train(plain, sgd(plain), range(5)).parameters()))


def test_it_waits_for_a_branch_that_starts_at_zero():
    class Residual(Net):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.tensor(1e-6))

        def forward(self, x):
            return self.scale * super().forward(x) + self.stem(x).mean((2, 3))[:, :4]

    model, optimizer, handle = attached(model=Residual(), coefficient="auto")
    train(model, optimizer, [0])
    assert handle.coefficient is None
    model.scale.data.fill_(1)
    train(model, optimizer, [0])
    assert handle.coefficient > 1e-4
