"""Under `torch.compile`, `torch.func` and reduced precision."""

import contextlib
import copy
import itertools

import pytest
import torch
from torch import nn

import kernbench
from kernbench import Regularizer
from kernbench.regularizers import precision
from tests.helpers import NAMES, weight
from tests.regularizers.test_network import WRAPPERS, Conv1D
from tests.regularizers.test_own_loop import network


@pytest.fixture
def plug_in():
    @kernbench.register("mine")
    def mine(weight, live, powers: list[float] = (2.0,), word: str | None = None, scale=None):
        value = sum((weight.flatten(1).abs() ** power * live[:, None]).sum() for power in powers)
        return value * len(word or "-") * (1 if scale is None else scale)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def assert_same(value, expected, parameters):
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(torch.autograd.grad(v, parameters) for v in (value, expected)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"engine": "reference"}) for name in ("so", "eadc", "mst", "ph0")),
        ("mc", {"engine": "reference", "normalize": True}),
        ("mine", {}),
        ("mine", {"powers": [2.0, 3.0], "word": "it's", "normalize": True}),
    ],
    ids=str,
)
def test_a_formula_compiles_as_one_graph(name, options, plug_in):
    model = network().to(memory_format=torch.channels_last)
    regularizer = Regularizer(model, name, **options)

    def loss():
        with torch.autocast("cpu"):
            return regularizer() + kernbench.penalty(name, model[1].weight, **options)

    assert_same(compiled(loss)(), loss(), regularizer.parameters())
    with torch.inference_mode():
        torch.testing.assert_close(compiled(loss)(), loss())


def test_a_tensor_among_the_options_keeps_its_gradient(plug_in):
    scale = torch.tensor(2.0, requires_grad=True)
    regularizer = Regularizer(network(), "mine", scale=scale)
    assert_same(compiled(lambda: regularizer())(), regularizer(), [scale, *regularizer.parameters()])


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_every_kind_of_layer_compiles_and_follows_unfreezing():
    torch.manual_seed(0)
    wrapped = (wrap(nn.Linear(4, 3)) for wrap in WRAPPERS.values())
    model = nn.Sequential(nn.MultiheadAttention(4, 2).requires_grad_(False), Conv1D(3, 4), *wrapped)
    regularizer, before = Regularizer(model, "so", layers="*"), copy.deepcopy(model.state_dict())
    loss = compiled(lambda: regularizer())
    for _ in range(2):
        assert_same(loss(), regularizer(), regularizer.parameters())
        model.requires_grad_()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(module.training for module in model.modules())


class Penalised(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.network = network()
        self.regularizer = Regularizer(self.network, name)

    def forward(self):
        self.regularizer.generator.manual_seed(0)
        return self.regularizer()


@pytest.mark.parametrize("name", [*NAMES, "mine"])
def test_torch_func(name, plug_in):
    model = Penalised(name)
    parameters = {key: p.detach() for key, p in model.named_parameters()}
    gradients, value = torch.func.grad_and_value(lambda given: torch.func.functional_call(model, given))(parameters)
    expected = model()
    expected.backward()
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(torch.func.functional_call(model, parameters), expected)
    for key in "network.1.weight", "network.2.weight":
        torch.testing.assert_close(gradients[key], model.get_parameter(key).grad)

    def lone(w):
        return kernbench.penalty(name, w, generator=torch.Generator().manual_seed(0))

    stack = weight(2, 4, 3, 2)
    each = torch.stack([torch.func.grad(lone)(w) for w in stack])
    torch.testing.assert_close(torch.vmap(torch.func.grad(lone), randomness="same")(stack), each)


SETTINGS = [("generic", "all"), ("mkldnn", "all"), ("mkldnn", "matmul"), ("mkldnn", "conv")]


@contextlib.contextmanager
def settings(values):
    try:
        for setting, value in zip(SETTINGS, values, strict=True):
            torch._C._set_fp32_precision_setter(*setting, value)
        yield
    finally:
        for setting in SETTINGS:
            torch._C._set_fp32_precision_setter(*setting, "none")


def as_the_general_ones_change():
    seen = []
    for setting, value in [(SETTINGS[0], None), *itertools.product(SETTINGS[:2], ("ieee", "tf32", "none"))]:
        if value:
            torch._C._set_fp32_precision_setter(*setting, value)
        seen.append([torch._C._get_fp32_precision_getter(*each) for each in (*SETTINGS, ("cuda", "conv"))])
    return seen


def test_every_precision_setting_is_left_as_it_was_set_or_inherited():
    for values in itertools.product(("none", "ieee", "tf32"), repeat=4):
        with settings(values):
            expected = as_the_general_ones_change()
        with settings(values):
            kernbench.penalty("so", weight(3, 3))
            kernbench.penalty("ocnn", weight(3, 3).requires_grad_(), engine="reference").backward()
            assert as_the_general_ones_change() == expected


@pytest.mark.parametrize("library", ["mkldnn", "cuda"])
def test_a_formula_has_full_precision_both_ways_unless_it_is_timed_as_published(library, monkeypatch):
    """cuDNN's convolutions use TF32 by default. Its settings can be read without a GPU."""
    monkeypatch.setitem(precision._LIBRARIES, "cpu", library)
    seen = []

    def look(*_):
        seen.append(torch._C._get_fp32_precision_getter(library, "conv"))

    @kernbench.register("looking")
    def looking(weight):
        look()
        value = weight.square().sum()
        value.register_hook(look)
        return value

    w = weight(3, 3).requires_grad_()
    with settings(["none", "none", "none", "tf32"]):
        (3 * kernbench.penalty("looking", w)).backward()
        assert len(seen) > 1 and set(seen) == {"ieee"}
        torch.testing.assert_close(w.grad, 6 * w.detach())
        seen.clear()
        with precision.as_published():
            kernbench.penalty("looking", w).backward()
        assert seen == ["tf32", "tf32"]
