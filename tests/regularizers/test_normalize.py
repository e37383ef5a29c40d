"""`normalize`: a penalty on the filters scaled to unit length."""

import pytest
import torch
from torch import nn

import kernbench
from kernbench.checks.agreement import relative_error
from kernbench.regularizers.backends.choice import backend_on, forced
from kernbench.regularizers.backends.portable import Portable
from kernbench.regularizers.treatment import Choice, Treatment
from tests.helpers import ENGINES, NAMES, VARIANTS, weight


def evaluate(name, w, through=lambda w: w, **keywords):
    w = w.clone().requires_grad_()
    value = kernbench.penalty(name, through(w), generator=torch.Generator().manual_seed(0), **keywords)
    return value.detach(), torch.autograd.grad(value, w)[0]


def unit(w):
    return nn.functional.normalize(w.flatten(1)).view(w.shape)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_it_is_the_penalty_of_the_unit_filters(name, options, engine):
    w = weight(12, 3, 3, 3) * torch.linspace(0.1, 14, 12).view(-1, 1, 1, 1)
    found = evaluate(name, w, normalize=True, groups=2, engine=engine, **options)
    expected = evaluate(name, w.double(), unit, groups=2, engine="reference", **options)
    assert max(map(relative_error, found, expected)) < 1e-4


@pytest.mark.parametrize("backend", [Portable(), backend_on(torch.device("cpu"))], ids=["portable", "cpu"])
@pytest.mark.parametrize("name", NAMES)
def test_dead_filters_get_no_gradient_and_leave_the_others_theirs(name, backend):
    live = weight(16, 4, 3, 3)
    w = torch.cat([live, 1e-6 * weight(1, 4, 3, 3, seed=1), torch.zeros(15, 4, 3, 3)])
    with forced(backend):
        found = evaluate(name, w, normalize=True)
    expected = evaluate(name, w.double(), normalize=True, engine="reference")
    assert max(map(relative_error, found, expected)) < 1e-4
    assert not found[1][16:].any() and not expected[1][16:].any()
    assert relative_error(found[1][:16], evaluate(name, live, normalize=True)[1]) < 1e-4


def test_a_plug_in_is_given_unit_filters():
    kernbench.register("size")(lambda weight: weight.square().sum())
    assert kernbench.penalty("size", weight(5, 3), normalize=True).item() == pytest.approx(5)


def test_a_plug_in_keeps_its_own_option_of_that_name():
    @kernbench.register("own")
    def own(weight, normalize: bool = True):
        return weight.sum() / (2 if normalize else 1)

    w, linear = torch.ones(2, 3), nn.Linear(3, 2)
    nn.init.ones_(linear.weight)
    for given, expected in (({}, 3), ({"normalize": True}, 3), ({"normalize": False}, 6)):
        assert kernbench.penalty("own", w, **given) == expected
        assert Treatment(linear, Choice("own", layers=["*"], options=given)).regularizer() == expected


def test_a_choice_passes_it_on_and_it_compiles():
    torch.compiler.reset()
    linear = nn.Linear(5, 3)
    regularizer = Treatment(linear, Choice("so", layers=["auto"], normalize=True)).regularizer
    assert "normalize=True" in repr(regularizer)
    value = torch.compile(lambda: regularizer(), fullgraph=True, backend="aot_eager")()
    found = value, torch.autograd.grad(value, linear.weight)[0]
    torch.testing.assert_close(found, evaluate("so", linear.weight.detach(), unit))
