"""`Regularizer` inside someone else's training loop."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

import kernbench
from kernbench import Regularizer
from kernbench.checks.agreement import relative_error
from tests.helpers import NAMES, weight


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 3, stride=2, groups=2))


def gradients(model, value):
    return torch.cat([g.flatten() for g in torch.autograd.grad(value, [model[1].weight, model[2].weight])])


def test_import_loads_nothing_heavy_but_torch():
    code = "import sys, kernbench; kernbench.Regularizer; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"scipy", "numba", "ripser", "torchvision", "pydantic", "matplotlib", "rich", "torch._dynamo"}
    assert "torch" in loaded and not loaded & heavy


@pytest.mark.parametrize("name", NAMES)
def test_autocast_and_reduced_matmul_precision_change_nothing(name):
    model = network()
    expected = Regularizer(model, name)()
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    try:
        with torch.autocast("cpu"):
            value = Regularizer(model, name)()
        assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = "none"
    assert value.dtype == torch.float32 and value == expected
    assert torch.equal(gradients(model, value), gradients(model, expected))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights(name, dtype):
    model = network().to(dtype)
    exact = copy.deepcopy(model).float()
    value, expected = Regularizer(model, name)(), Regularizer(exact, name)()
    assert value.dtype == torch.float32 and value == expected
    assert torch.equal(gradients(model, value), gradients(exact, expected).to(dtype))


def test_grad_scaler_with_accumulation():
    model = network()
    regularizer, scaler = Regularizer(model, "eadc"), torch.amp.GradScaler("cpu")
    expected = gradients(model, regularizer())
    for _ in range(4):
        scaler.scale(regularizer() / 4).backward()
    scaler.unscale_(torch.optim.SGD(model.parameters()))
    torch.testing.assert_close(torch.cat([model[i].weight.grad.flatten() for i in (1, 2)]), expected)


@pytest.mark.parametrize("name", NAMES)
def test_backward_twice_through_a_retained_graph(name):
    model = network()
    value = 2 * Regularizer(model, name)()
    first = torch.autograd.grad(value, model[1].weight, retain_graph=True)[0]
    assert torch.equal(torch.autograd.grad(value, model[1].weight)[0], first)


def test_state_and_global_randomness_are_left_alone():
    model = network()
    keys, state = list(model.state_dict()), torch.get_rng_state()
    model.regularizer = Regularizer(model, "srip")
    assert model.regularizer() != model.regularizer()
    assert kernbench.penalty("srip", model[1].weight) != kernbench.penalty("srip", model[1].weight)
    assert list(model.state_dict()) == keys and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["srip", "eadc", "mst"])
def test_it_follows_the_model(name):
    model = network()
    regularizer = Regularizer(model, name)
    model.to(torch.float64, memory_format=torch.channels_last)
    value = regularizer()
    assert value.dtype == torch.float64 and value.item() == pytest.approx(Regularizer(network(), name)().item())
    model.to("meta")
    assert regularizer().is_meta


def test_a_call_in_inference_mode_does_not_spoil_later_ones():
    w = weight(96, 80, 2, 3).requires_grad_()
    with torch.inference_mode():
        expected = kernbench.penalty("eadc", w).item()
    assert kernbench.penalty("eadc", w).item() == expected


@pytest.mark.parametrize("name", NAMES)
def test_second_derivatives_are_right(name):
    def value(w):
        return kernbench.penalty(name, w, generator=torch.Generator().manual_seed(0))

    assert torch.autograd.gradgradcheck(value, weight(3, 1, 2, 2, dtype=torch.float64).requires_grad_())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("so", {"squared": False, "side": "columns"}),
        ("dso", {}),
        ("ocnn", {}),
        ("eadk", {"ratio": 0.3}),
        ("eadc", {"target_angle": "auto"}),
        ("mst", {}),
    ],
)
def test_it_compiles_as_one_graph(name, options):
    torch.compiler.reset()
    model = network().to(memory_format=torch.channels_last)
    regularizer = Regularizer(model, name, **options)

    def loss(x):
        lone = kernbench.penalty(name, model[1].weight, stride=2, **options)
        return model(x).square().mean() + 0.2 * regularizer() + lone

    x = torch.randn(2, 3, 9, 9)
    value, expected = torch.compile(loss, fullgraph=True, backend="aot_eager")(x), loss(x)
    assert relative_error(value.detach(), expected.detach()) < 1e-6
    assert relative_error(gradients(model, value), gradients(model, expected)) < 1e-6
