"""The step, and its capture, with stand-ins for a CUDA graph."""

import copy

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import kernbench
from kernbench.hardware import trials
from kernbench.regularizers.treatment import Choice
from kernbench.training import optimizers
from kernbench.training.step import Rates, Step
from kernbench.training.stepper import Stepper
from tests.helpers import ON_DEVICE, small_step

SCHEDULE = [Rates(0.05, 1e-8, 0.2), Rates(0.05, 5e-4, 1e-3), Rates(0.01, 5e-4, 0)]


@pytest.fixture(autouse=True)
def _untimed(monkeypatch):
    monkeypatch.setattr(trials, "_milliseconds", lambda action, device: 1.0)


def traced(function):
    """Like a CUDA graph, a trace replays operations on fixed tensors, with Python's numbers baked in."""
    return torch.no_grad()(make_fx(function)())


def train(step, batches, capture=None):
    stepper = Stepper(step, capture)
    for rates in SCHEDULE:
        stepper.prepare(rates, batches)
        if step.regularizer:
            step.regularizer.generator.manual_seed(0)
        for batch in batches:
            stepper(batch)
    return stepper


def test_the_step_is_the_textbook_one():
    step, batches = small_step("eadk")
    model = copy.deepcopy(step.model).double()
    regularizer = kernbench.Regularizer(model, "eadk", engine="reference")
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    stepper = Stepper(step)
    for rates, batch in zip(SCHEDULE, batches, strict=True):
        stepper.prepare(rates, batches)
        stepper(batch)
        optimizer.param_groups[0].update(lr=rates.lr, weight_decay=rates.weight_decay)
        x, y = step.source.take(batch)
        optimizer.zero_grad()
        (torch.nn.functional.cross_entropy(model(x.double()), y) + rates.coefficient * regularizer()).backward()
        optimizer.step()
    torch.testing.assert_close(step.model.state_dict(), model.float().state_dict(), rtol=1e-4, atol=1e-5)


def test_a_coefficient_of_zero_never_calls_the_penalty():
    calls = []
    kernbench.register("counted")(lambda weight: calls.append(1) or weight.sum())
    step, batches = small_step("counted")
    step.set_rates(Rates(0.1, 0, 0))
    step(batches[0], step.draw())
    assert not calls and step.totals[0] > 0


class Descent(torch.optim.Optimizer):
    """The meta device has no kernel for torch's own SGD with a tensor for a rate."""

    def __init__(self, model):
        super().__init__(model.parameters(), {})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.sub_(group["lr"] * parameter.grad)


@pytest.mark.parametrize("name", ON_DEVICE)
def test_the_whole_step_needs_nothing_from_the_device(name, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *a, **k: torch.enable_grad())
    step, batches = small_step(name, "meta", optimizer=Descent)
    step.set_rates(SCHEDULE[0])
    step(batches[0], step.draw())
    assert all(tensor.is_meta for tensor in step.state().values())


@pytest.mark.parametrize(("name", "checks"), [("base", 2 * 2), ("srip", 3 * 2 + 1)])
def test_replays_equal_eager_steps_across_schedule_changes_and_a_short_batch(name, checks):
    """A graph for each batch size and stage, unless only the rate changed. The first penalty is captured twice."""
    replays = []

    def capture(function):
        replay = traced(function)
        return lambda: replays.append(1) or replay()

    graphed, eager = train(*small_step(name), capture), train(*small_step(name))
    assert graphed.eager_reason is None
    assert len(replays) == checks + 3 * len(SCHEDULE)  # three steps a stage
    torch.testing.assert_close(graphed.step.state(), eager.step.state(), rtol=0, atol=0)


def test_rates_that_change_every_step_need_no_new_graph():
    captures = []
    (step, batches), (eager, _) = small_step("so"), small_step("so")
    stepper = Stepper(step, lambda function: captures.append(1) or traced(function))
    for count, batch in enumerate(2 * batches):
        rates = Rates(0.01 * count, 5e-4, 0.1 / (count + 1))  # a warm-up from 0
        stepper.prepare(rates, batches)
        stepper(batch)
        eager.set_rates(rates)
        eager(batch, None)
    assert stepper.eager_reason is None and len(captures) == 3  # one for each batch size, and the trial of overlap
    torch.testing.assert_close(step.state(), eager.state(), rtol=0, atol=0)


def test_an_optimiser_that_bakes_its_rate_into_the_graph_is_caught():
    step, batches = small_step("so", optimizer=Descent)
    set_rates = step.set_rates
    step.set_rates = lambda rates: (set_rates(rates), step.optimizer.param_groups[0].update(lr=rates.lr))
    assert "differed" in train(step, batches, traced).eager_reason


@pytest.mark.parametrize(
    "make",
    [
        lambda model: torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True),
        lambda model: torch.optim.AdamW(model.parameters(), fused=True),
        lambda model: torch.optim.RMSprop(model.parameters(), momentum=0.5),
        lambda model: torch.optim.Adagrad(model.parameters(), initial_accumulator_value=0.1),
    ],
    ids=["nesterov", "adamw", "rmsprop", "adagrad"],
)
def test_any_optimiser_steps_as_a_fresh_one_would_and_resumes(make):
    step, batches = small_step(optimizer=make)
    model = copy.deepcopy(step.model)
    optimizer = make(model)
    optimizer.param_groups[0].update(lr=torch.tensor(0.01), weight_decay=0.1)
    for batch in batches:
        saved, (step, _) = step.state(), small_step(optimizer=make)
        step.load(saved)
        stepper = Stepper(step)
        stepper.prepare(Rates(0.01, 0.1, 0), batches)
        stepper(batch)
        x, y = step.source.take(batch)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    torch.testing.assert_close(step.model.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_any_source_and_any_model():
    class Points:
        device = torch.device("cpu")

        def take(self, batch):
            return batch[0], (batch[0][:, 0] > 0).long()

    step = Step(Points(), lambda: torch.nn.Linear(3, 2), optimizers.sgd(0.9), Choice("so", layers=["linear"]), "fp32")
    stepper, batch = Stepper(step, traced), [torch.randn(64, 3, generator=torch.Generator().manual_seed(0))]
    stepper.prepare(Rates(0.1, 0, 1e-3), [batch])
    for _ in range(100):
        stepper(batch)
    x, y = Points().take(batch)
    assert stepper.eager_reason is None and (step.model(x).argmax(1) == y).float().mean() > 0.95


def test_a_graph_that_is_wrong_with_overlap_is_captured_without(caplog):
    turns = iter(range(100))
    stepper = train(*small_step("so"), lambda function: (lambda: None) if next(turns) == 1 else traced(function))
    assert stepper.eager_reason is None and "differed" in stepper.routes["overlap"] and len(caplog.records) == 1
    torch.testing.assert_close(stepper.step.state(), train(*small_step("so")).step.state(), rtol=0, atol=0)


def failing(function):
    function()
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("name", "capture", "reason"),
    [
        ("so", failing, "not permitted"),
        ("so", lambda function: lambda: None, "loss differed"),
        ("so", lambda function: lambda: (function(), function()), "differed"),
        ("ph0", traced, "on the host"),
    ],
)
def test_a_bad_capture_is_reported_and_changes_nothing(name, capture, reason, caplog):
    stepper, eager = train(*small_step(name), capture), train(*small_step(name))
    assert reason in stepper.eager_reason and reason in caplog.text
    torch.testing.assert_close(stepper.step.state(), eager.step.state(), rtol=0, atol=0)


def test_a_number_baked_into_the_graph_is_caught():
    factors = iter(range(1, 10_000))
    kernbench.register("drifting")(lambda weight: next(factors) * 1e-4 * weight.square().sum())
    assert "penalty differed" in train(*small_step("drifting"), traced).eager_reason
