"""How a fast route is tried, taken and dropped. The CPU stands in for the card."""

import copy
import functools
import pickle
import sys

import pytest
import torch

import kernbench
from kernbench.checks.agreement import engine_errors
from kernbench.hardware import streams, trials
from kernbench.regularizers.backends import choice, probes
from kernbench.regularizers.backends.portable import Portable
from kernbench.regularizers.engines.replayed import Replayed
from tests.helpers import weight

cuda = pytest.importorskip("kernbench.regularizers.backends.cuda", reason="needs Triton")


@pytest.fixture
def clock(monkeypatch):
    """Says how long the fast and the portable route take."""
    times = [1.0, 2.0]
    turns = iter(range(10_000))
    monkeypatch.setattr(trials, "_milliseconds", lambda action, device: times[next(turns) % 2])
    return times


@pytest.fixture
def card(monkeypatch, clock):
    """Yields a backend in use, and a list whose last entry stands in for the product's program."""
    programs = [lambda left, right, out, symmetric: left @ right]
    monkeypatch.setattr(cuda.products, "product", lambda *arguments: programs[-1](*arguments))
    monkeypatch.setattr(probes, "SIZES", [(1, 37, 5)])
    with choice.forced(backend := cuda.Tried(torch.device("cpu"))):
        yield backend, programs


def right_result():
    return max(engine_errors("so", weight(40, 8, 3, 3))) < 1e-5


def unsupported(*arguments):
    raise RuntimeError("out of resource: shared memory\nReduce the block sizes.")


def test_a_right_and_faster_route_is_taken_and_only_what_is_needed_is_tried(card, caplog):
    assert right_result() and card[0].routes == {"products": "taken"} and not caplog.records


def test_a_slower_route_is_left(card, clock):
    clock.reverse()
    card[0].verdict("products")
    card[1].append(pytest.fail)
    assert right_result() and card[0].routes == {"products": "slower"}


def test_in_a_distributed_job_the_clock_does_not_choose(card, clock, monkeypatch):
    clock.reverse()
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    assert card[0].verdict("products").taken


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda left, right, *more: 1.001 * left @ right, "its error was 2.0e-03"),
        (lambda left, right, *more: torch.nan * left @ right, "its error was inf"),
        (unsupported, "shared memory"),
    ],
)
def test_a_wrong_or_failing_route_is_left_with_one_line(card, caplog, program, reason):
    card[1].append(program)
    assert right_result() and right_result() and reason in card[0].routes["products"]
    assert len(caplog.text.splitlines()) == 1 and reason in caplog.text


def test_a_route_that_fails_at_a_new_size_is_dropped(card, caplog):
    assert right_result()
    card[1].append(unsupported)
    assert right_result() and "shared memory" in card[0].routes["products"] and len(caplog.records) == 1


def test_nothing_is_tried_during_a_capture(card, monkeypatch):
    monkeypatch.setattr(streams, "capturing", lambda device: True)
    card[1].append(pytest.fail)
    assert right_result() and card[0].routes == {}


def test_without_triton(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, cuda.__name__, None)
    monkeypatch.setattr(choice, "backend_on", functools.cache(choice.backend_on.__wrapped__))
    assert {type(choice.backend_on(torch.device("cuda", 0))) for _ in range(2)} == {Portable}
    assert len(caplog.records) == 1 and "Triton" in caplog.text


def replaying(name, capture):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(4, 4, 3))
    ours, eager = (kernbench.Regularizer(model, name, layers="*") for _ in range(2))
    ours.replayed = Replayed(capture)
    ours.replayable = lambda weights: True
    return model, ours, eager


def assert_alike(model, ours, eager, steps=5):
    """With two calls before each backward pass, while the weights change in place."""
    weights = [layer.weight for layer in model]
    for _ in range(steps):
        got, expected = (2 * regularizer() + regularizer() for regularizer in (ours, eager))
        gradients = [torch.autograd.grad(value, weights) for value in (got, expected)]
        torch.testing.assert_close((got, gradients[0]), (expected, gradients[1]))
        torch._foreach_sub_([weight.data for weight in weights], gradients[0], alpha=0.01)


@pytest.mark.parametrize("name", ["eadk", "srip"])
def test_the_penalty_s_own_graph_follows_the_weights_and_their_moves(name, clock):
    captures = []
    model, ours, eager = replaying(name, lambda record: captures.append(record()) or record)
    assert_alike(model, ours, eager)
    assert len(captures) == 1 and ours.replayed.verdict.taken
    model.double()
    assert_alike(model, ours, eager)
    assert len(captures) == 2
    for _ in range(9):  # weights that keep moving are not worth a graph
        model[0].weight.data = model[0].weight.data.clone()
        assert_alike(model, ours, eager, steps=2)
    assert len(captures) == 4


def test_a_graph_that_replays_nothing_is_left(clock, caplog):
    model, ours, eager = replaying("so", lambda record: record() or (lambda: None))
    assert_alike(model, ours, eager)
    assert not ours.replayed.verdict.taken and len(caplog.records) == 1


def test_a_regularizer_can_be_copied_and_pickled():
    regularizer = kernbench.Regularizer(torch.nn.Conv2d(4, 4, 3), "eadk", layers="*")
    regularizer.replayed.graph = lambda noise: None
    for other in (copy.deepcopy(regularizer), pickle.loads(pickle.dumps(regularizer))):
        assert other() == regularizer() and other.replayed.graph is None
