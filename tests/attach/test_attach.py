"""`attach` in a plain loop gives what the penalty gives as a term of the loss."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import kernbench
from kernbench.hardware import trials
from kernbench.regularizers.engines.replayed import Replayed
from tests.attach.loops import (
    COEFFICIENT,
    Net,
    adamw,
    assert_same,
    attached,
    first_auto_coefficient,
    loss_at,
    sgd,
    train,
    with_loss_term,
)
from tests.helpers import NAMES


@pytest.mark.parametrize("make_optimizer", [sgd, adamw])
@pytest.mark.parametrize("name", NAMES)
def test_it_equals_the_loss_term(name, make_optimizer):
    model, optimizer, _ = attached(name, make_optimizer)
    assert_same(train(model, optimizer), with_loss_term(name, make_optimizer=make_optimizer))


def test_the_penalty_is_large_enough_for_those_tests_to_see():
    with pytest.raises(AssertionError):
        assert_same(with_loss_term(coefficient=0.99 * COEFFICIENT), with_loss_term())


@pytest.mark.parametrize(
    "options", [{"engine": "reference"}, {"normalize": True}, {"layers": "*"}, {"ratio": 2}], ids=str
)
def test_options_pass_through(options):
    model, optimizer, _ = attached(**options)
    assert_same(train(model, optimizer), with_loss_term(**options))


def test_a_plugin():
    kernbench.register("mine")(lambda weight: weight.pow(4).sum())
    model, optimizer, _ = attached("mine")
    assert_same(train(model, optimizer), with_loss_term("mine"))


@pytest.mark.parametrize(
    "change", [nn.utils.parametrizations.weight_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.3)]
)
def test_a_weight_that_is_made_from_other_parameters(change):
    models = Net(), Net()
    for model in models:
        change(model.a)
    model, optimizer, _ = attached(model=models[0])
    assert_same(train(model, optimizer), with_loss_term(model=models[1]))


def test_attention_s_three_weights_in_one_parameter():
    attention = nn.MultiheadAttention(8, 2)
    kernbench.attach(
        attention, optimizer := torch.optim.SGD(attention.parameters(), lr=1), "so", coefficient=1, layers="*"
    )
    before = attention.in_proj_weight.detach().clone().requires_grad_()
    sum(kernbench.penalty("so", part) for part in before.chunk(3)).backward()
    attention.in_proj_bias.grad = torch.zeros(24)
    optimizer.step()
    torch.testing.assert_close(attention.in_proj_weight, before - before.grad)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_gradient_beyond_the_weight_s_range_is_scaled_before_it_is_rounded(dtype):
    layer = nn.Linear(8, 4).to(dtype)
    nn.init.normal_(layer.weight, std=30)
    exact = layer.weight.detach().double().requires_grad_()
    kernbench.penalty("so", exact).backward()
    kernbench.attach(layer, optimizer := torch.optim.SGD(layer.parameters(), lr=0), "so", coefficient=1e-6, layers="*")
    layer.bias.grad = torch.zeros_like(layer.bias)
    optimizer.step()
    assert exact.grad.max() > torch.finfo(torch.float16).max
    torch.testing.assert_close(layer.weight.grad, (1e-6 * exact.grad).to(dtype))


def test_the_loss_and_its_backward_pass_are_untouched():
    (model, _, _), plain = attached(), Net()
    for each in (model, plain):
        loss_at(each, 0).backward()
    assert torch.equal(model.a.weight.grad, plain.a.weight.grad)


def test_accumulated_batches_get_the_penalty_once():
    model, optimizer, _ = attached()
    for step in range(3):
        optimizer.zero_grad()
        for part in (slice(4), slice(4, 8)):
            (loss_at(model, step, part) / 2).backward()
        optimizer.step()
    assert_same(model, with_loss_term())


def test_clipping_comes_first():
    (model, optimizer, _), other = attached(), Net()
    for each in (model, other):
        loss_at(each, 0).backward()
        assert nn.utils.clip_grad_norm_(each.parameters(), 0.01) > 0.01
    optimizer.step()
    (COEFFICIENT * kernbench.Regularizer(other, "eadk")()).backward()
    sgd(other).step()
    assert_same(model, other)


@pytest.mark.parametrize("coefficient", [COEFFICIENT, "auto"])
@pytest.mark.parametrize("unscale", [False, True])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("make_optimizer", [sgd, adamw])
def test_a_grad_scaler_and_the_step_that_it_skips(make_optimizer, fused, unscale, coefficient):
    model, optimizer, handle = attached(
        make_optimizer=lambda m: make_optimizer(m, fused=fused), coefficient=coefficient
    )
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    steps = [(0, True), (0, False), (1, True), (1, False), (2, False)]
    for step, spoilt in steps[fused and make_optimizer is sgd :]:  # torch's fused SGD cannot skip its first step
        optimizer.zero_grad()
        scaler.scale(loss_at(model, step) * (torch.inf if spoilt else 1)).backward()
        if unscale:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    expected = first_auto_coefficient() if coefficient == "auto" else coefficient
    assert handle.coefficient == pytest.approx(expected)
    assert_same(model, with_loss_term(coefficient=expected, make_optimizer=make_optimizer))


@pytest.mark.parametrize("by_name", [False, True])
def test_a_closure_that_clears_the_gradients(by_name):
    model, optimizer, _ = attached()
    for step in range(3):

        def closure(step=step):
            optimizer.zero_grad()
            (loss := loss_at(model, step)).backward()
            return loss

        plain = loss_at(model, step)
        assert (optimizer.step(closure=closure) if by_name else optimizer.step(closure)) == plain
    assert_same(model, with_loss_term())


def test_lbfgs_searches_along_the_sum():
    def lbfgs(model):
        return torch.optim.LBFGS(model.parameters(), max_iter=4, line_search_fn="strong_wolfe")

    def step(model, optimizer, term):
        def closure():
            optimizer.zero_grad()
            (loss := model(torch.ones(1, 3, 9, 9).double()).square().sum() + term()).backward()
            return loss

        optimizer.step(closure)

    (model, optimizer, handle), other = attached(make_optimizer=lbfgs, model=Net().double()), Net().double()
    step(model, optimizer, lambda: 0)
    step(other, lbfgs(other), lambda: COEFFICIENT * kernbench.Regularizer(other, "eadk")())
    assert_same(model, other)
    assert handle.state_dict()["steps"] == 1


def test_a_step_that_calls_its_parent_s_counts_once():
    class Mine(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    expected = with_loss_term()  # which gives the parent its hooks
    model, optimizer, handle = attached(make_optimizer=lambda m: Mine(m.parameters(), 0.1, 0.9, weight_decay=1e-3))
    assert_same(train(model, optimizer), expected)
    assert handle.state_dict()["steps"] == 3


def test_a_step_after_one_that_failed_has_the_penalty():
    model, optimizer, _ = attached()
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    assert_same(train(model, optimizer), with_loss_term())


def test_a_step_without_gradients_does_nothing():
    model, optimizer, handle = attached()
    optimizer.step()
    assert_same(model, Net())
    assert handle.value is None


def test_a_compiled_model_and_a_compiled_step():
    model, optimizer, _ = attached(model=torch.compile(Net(), backend="aot_eager", fullgraph=True))
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    train(model, optimizer)
    with torch.compiler.set_stance("fail_on_recompile"):  # as the count of steps grows
        train(model, optimizer, range(3, 6))
    assert_same(model, with_loss_term(steps=6))


def test_a_schedule():
    (model, optimizer, handle), other = attached(coefficient=lambda step: 0.1 * step), Net()
    regularizer = kernbench.Regularizer(other, "eadk")
    assert_same(train(model, optimizer), train(other, sgd(other), term=lambda step: 0.1 * step * regularizer()))
    assert handle.coefficient == pytest.approx(0.3)


def test_values_for_logging():
    model, optimizer, handle = attached()
    before = {name: kernbench.penalty("eadk", getattr(model, name).weight).item() for name in "ab"}
    assert handle.values == pytest.approx(before) and handle.value is None
    train(model, optimizer, [0])
    assert handle.value == pytest.approx(sum(before.values())) and "covers a" in repr(handle)


def test_two_optimisers_share_a_model():
    model = Net()
    optimizers = [sgd(nn.ModuleList(some)) for some in ((model.stem, model.a), (model.b, model.fc))]
    handles = [kernbench.attach(model, optimizer, "eadk", coefficient=COEFFICIENT) for optimizer in optimizers]
    assert "skips b: not in this optimiser" in repr(handles[0])
    for step in range(3):
        model.zero_grad()
        loss_at(model, step).backward()
        for optimizer in optimizers:
            optimizer.step()
    assert_same(model, with_loss_term())


def test_a_layer_that_is_unfrozen_and_given_to_the_optimiser_later():
    model = Net()
    model.a.requires_grad_(False)
    _, optimizer, handle = attached(model=model, make_optimizer=lambda model: sgd(model.b))
    train(model, optimizer)
    assert list(handle.values) == ["b"]
    optimizer.add_param_group({"params": model.a.requires_grad_().parameters()})
    both = kernbench.Regularizer(model, "eadk")().item()
    train(model, optimizer, [0])
    assert handle.value == pytest.approx(both)


@pytest.mark.parametrize("order", ["attach first", "load first"])
@pytest.mark.parametrize(("name", "coefficient"), [("srip", "auto"), ("eadk", lambda step: 0.1 / (1 + step))])
def test_the_optimiser_s_checkpoint_is_enough_to_resume(name, coefficient, order):
    whole, optimizer, _ = attached(name, coefficient=coefficient)
    train(whole, optimizer, range(2))
    torch.save([whole.state_dict(), optimizer.state_dict()], file := io.BytesIO())
    train(whole, optimizer, range(2, 5))

    weights, state = torch.load(io.BytesIO(file.getvalue()))
    optimizer = sgd(model := Net(seed=1))
    model.load_state_dict(weights)
    actions = [
        lambda: kernbench.attach(model, optimizer, name, coefficient=coefficient),
        lambda: optimizer.load_state_dict(state),
    ]
    for action in actions if order == "attach first" else actions[::-1]:
        action()
    train(model, optimizer, range(2, 5))
    assert all(map(torch.equal, model.parameters(), whole.parameters()))


def test_the_handle_s_own_state_also_rewinds():
    model, optimizer, handle = attached(
        "srip", lambda model: torch.optim.SGD(model.parameters(), 0.1), coefficient="auto"
    )
    train(model, optimizer, [0])
    weights, state = copy.deepcopy(model.state_dict()), handle.state_dict()
    expected = copy.deepcopy(train(model, optimizer, [1, 2]))
    model.load_state_dict(weights)
    handle.load_state_dict(state)
    assert_same(train(model, optimizer, [1, 2]), expected)


def test_remove_leaves_no_trace():
    (model, optimizer, handle), plain = attached(), Net()
    handle.remove()
    handle.remove()
    assert optimizer.state_dict() == sgd(plain).state_dict()
    assert_same(train(model, optimizer), train(plain, sgd(plain)))
    kernbench.attach(model, optimizer, "eadk")


def test_it_acts_without_the_handle_and_the_model_still_pickles():
    model, optimizer = attached()[:2]
    assert_same(pickle.loads(pickle.dumps(train(model, optimizer))), with_loss_term())


def test_a_model_that_keeps_its_handle_can_be_copied_and_saved():
    model, optimizer, model.handle = attached()
    train(model, optimizer, [0])
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.handle.values == model.handle.values
    assert_same(train(model, optimizer, [1, 2]), with_loss_term())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, o: kernbench.attach(o, m, "eadk"), "attach.model, optimizer, name"),
        (lambda m, o: kernbench.attach(m, "eadk", o), "attach.model, optimizer, name"),
        (lambda m, o: kernbench.attach(m, sgd(Net()), "eadk"), "not in this optimiser"),
        (lambda m, o: kernbench.attach(m, o, "eadq"), "eadk"),
        (lambda m, o: kernbench.attach(m, o, "eadk", coefficient="0.1"), "coefficient"),
        (lambda m, o: kernbench.attach(m, o, "eadk", coefficient=-1), "coefficient"),
        (lambda m, o: kernbench.attach(m, o, "eadk", coefficient=lambda step: torch.nan).coefficient, "at step 0"),
        (lambda m, o: kernbench.attach(m, o, "eadk", coefficient=1, strength=1), "one or the other"),
        (lambda m, o: kernbench.attach(m, o, "eadk", strength=torch.inf), "strength"),
        (lambda m, o: kernbench.attach(m, o, "eadk").load_state_dict({}), "state_dict"),
        (lambda m, o: [kernbench.attach(m, o, name) for name in ("eadk", "EADK")], "already"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(model := Net(), sgd(model))


@pytest.fixture
def replaying(monkeypatch):
    """The CPU stands in for a card. Yields what `attached` does, and a list with an entry for each replay."""
    monkeypatch.setattr(trials, "_milliseconds", lambda action, device: 1.0)
    model, optimizer, handle = attached("srip")
    replays = []
    handle._pushes.replayed = Replayed(lambda record: record() or (lambda: replays.append(record())))
    handle.regularizer.replayable = lambda weights: True
    train(model, optimizer, range(4))
    replays.clear()
    return model, optimizer, replays


def test_the_graph_starts_in_the_first_backward_pass_of_a_step(replaying):
    model, optimizer, replays = replaying
    optimizer.zero_grad()
    for part in (slice(4), slice(4, 8)):
        (loss_at(model, 4, part) / 2).backward()
        assert len(replays) == 1
    optimizer.step()
    assert len(replays) == 1
    assert_same(model, with_loss_term("srip", steps=5))


@pytest.mark.parametrize("change", ["in place", "unseen, and a new backward pass", "moved"])
def test_a_started_graph_is_not_trusted_once_the_weights_change(replaying, change):
    model, optimizer, _ = replaying
    other, its_optimizer, _ = attached("srip")
    train(other, its_optimizer, range(4))
    for each, its in ((model, optimizer), (other, its_optimizer)):
        its.zero_grad()
        loss_at(each, 4).backward()
        if change == "in place":
            each.a.weight.detach().mul_(2)
        elif change == "moved":
            each.a.weight.data = 2 * each.a.weight.data
        else:
            each.a.weight.data.mul_(2)
            its.zero_grad()
            loss_at(each, 4).backward()
        its.step()
    assert_same(model, other)


def test_an_optimiser_that_is_given_up_stops_starting_its_graph(replaying):
    model, _, replays = replaying
    train(model, sgd(model), range(6))
    assert len(replays) == 2 and not model.fc.bias._backward_hooks
