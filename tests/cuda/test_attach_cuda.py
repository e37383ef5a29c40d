"""`attach` with its own graph and its side stream."""

import pytest
import torch
from torch import nn

import kernbench
from tests.attach.loops import Net, adamw, assert_same, attached, loss_at, train, with_loss_term
from tests.helpers import ON_DEVICE

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def _float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("name", ON_DEVICE)
def test_it_equals_the_loss_term_while_the_host_runs_ahead(name):
    model, optimizer, handle = attached(name, model=Net().cuda())
    train(model, optimizer, range(4))
    busy = torch.randn(4096, 4096, device="cuda")
    for step in range(4, 8):
        optimizer.zero_grad()
        loss_at(model, step).backward()
        busy @ busy  # a penalty that did not wait for the update would read old weights
        optimizer.step()
    assert handle._pushes.replayed.graph
    assert_same(model, with_loss_term(name, steps=8, model=Net().cuda()))


@pytest.mark.parametrize("fused", [False, True])
def test_a_grad_scaler(fused):
    model, optimizer, _ = attached(model=Net().cuda(), make_optimizer=lambda model: adamw(model, fused=fused))
    scaler = torch.amp.GradScaler(growth_interval=2)
    for step in range(7):
        for spoilt in (torch.inf, 1):
            optimizer.zero_grad()
            scaler.scale(loss_at(model, step) * spoilt).backward()
            scaler.step(optimizer)
            scaler.update()
    assert_same(model, with_loss_term(make_optimizer=adamw, steps=7, model=Net().cuda()))


def test_attention_is_replayed_too():
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.block, self.fc = nn.TransformerEncoderLayer(81, 3, 64, 0, batch_first=True), nn.Linear(81, 4)

        def forward(self, x):
            return self.fc(self.block(x.flatten(2)).mean(1))

    model, optimizer, handle = attached(model=Attending().cuda(), layers="auto")
    train(model, optimizer, range(6))
    assert handle._pushes.replayed.graph
    assert_same(model, with_loss_term(steps=6, model=Attending().cuda(), layers="auto"))


def test_a_plugin_that_waits_for_the_host():
    kernbench.register("waits")(lambda weight: weight.square().sum() / weight.abs().max().item())
    model, optimizer, _ = attached("waits", model=Net().cuda())
    assert_same(train(model, optimizer, range(6)), with_loss_term("waits", steps=6, model=Net().cuda()))
