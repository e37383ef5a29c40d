"""`attach` with methods that are no penalty, or more than one."""

import copy

import pytest
import torch
from torch import nn

import kernbench
from kernbench.errors import InputError
from kernbench.regularizers.treatment import Choice, Treatment
from tests.attach.loops import Net, assert_same, attached, batch, sgd, train
from tests.helpers import RIVALS


def singular_values(layer):
    return torch.linalg.svdvals(layer.weight.detach().flatten(1))


@pytest.mark.parametrize("name", [name for name in RIVALS if name != "svb"])
def test_it_trains_as_a_model_that_was_treated_before_it_had_an_optimiser(name):
    model, optimizer, handle = attached(name, coefficient="auto")
    other = Net()
    Treatment(other, Choice(name))
    assert_same(train(model, optimizer), train(other, sgd(other)))
    assert (handle.coefficient, handle.value, handle.values) == (None, None, {})
    assert f"attached: {name}" in repr(handle) and "covers a\n  covers b" in repr(handle)


def test_svb_bounds_just_after_each_epoch_has_begun():
    model, optimizer, _ = attached("svb", coefficient="auto", epsilon=1e-4, steps_per_epoch=3)
    bounded = []
    for step in range(7):
        train(model, optimizer, [step])
        bounded.append(bool((singular_values(model.a) - 1).abs().max() < 1.1e-4))
    assert bounded == [True, False, False, True, False, False, True]


@pytest.mark.parametrize("name", RIVALS)
def test_removing_it_leaves_a_plain_model_that_trains_on(name):
    model, optimizer, handle = attached(name, coefficient="auto")
    expected = train(model, optimizer).eval()(batch(9)[0])
    handle.remove()
    assert model.state_dict().keys() == Net().state_dict().keys() and torch.equal(model(batch(9)[0]), expected)
    before = model.a.weight.clone()
    assert not torch.equal(train(model, optimizer).a.weight, before)


@pytest.mark.parametrize(("name", "attach_first"), [(name, True) for name in RIVALS] + [("svb", False)])
def test_a_resumed_loop_equals_a_whole_one(name, attach_first):
    model, optimizer, _ = attached(name, coefficient="auto")
    saved = copy.deepcopy([train(model, optimizer, range(2)).state_dict(), optimizer.state_dict()])
    other = Net(seed=1)
    again = sgd(other)
    if attach_first:
        kernbench.attach(other, again, name)
    other.load_state_dict(saved[0])
    again.load_state_dict(saved[1])
    if not attach_first:
        kernbench.attach(other, again, name)
    assert_same(train(other, again, range(2, 4)), train(model, optimizer, range(2, 4)))


def test_the_parameters_that_a_plugin_makes_are_trained_and_so_are_those_that_it_leaves():
    kernbench.register("normed", when="before_training")(lambda module: nn.utils.parametrizations.weight_norm(module))
    model, optimizer, handle = attached("normed", coefficient="auto")
    assert set(optimizer.param_groups[0]["params"]) == set(train(model, optimizer).parameters())
    handle.remove()
    assert set(optimizer.param_groups[0]["params"]) == set(model.parameters()) and model.a.weight.requires_grad


def test_a_plugin_may_have_a_penalty_and_a_hook():
    @kernbench.register("both")
    def size(weight, scale: float = 1.0):
        return scale * weight.square().sum()

    @kernbench.register("both", when="after_step")
    def clip(module, bound: float = 1.0):
        module.weight.clamp_(-bound, bound)

    model, optimizer, handle = attached("both", scale=0.5, bound=0.01, engine="reference")
    train(model, optimizer)
    assert model.a.weight.abs().max() == 0.01 and 0 < handle.value <= 0.5 * 0.01**2 * (432 + 576)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("oni", {"coefficient": 0.1}, "takes no coefficient"),
        ("oni", {"strength": 0.1}, "takes no coefficient"),
        ("oni", {"steps_per_epoch": 5}, "steps_per_epoch"),
        ("svb", {"steps_per_epoch": 0}, "steps_per_epoch must be a whole number from 1"),
        ("svb", {"epsilon": -1}, "epsilon must be"),
        ("base", {}, "Leave attach out"),
    ],
)
def test_a_bad_argument_changes_nothing(name, arguments, message):
    model = Net()
    with pytest.raises(InputError, match=message):
        kernbench.attach(model, sgd(model), name, **arguments)
    assert_same(model, Net())
