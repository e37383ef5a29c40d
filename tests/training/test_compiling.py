import functools

import pytest
import torch

from kernbench.hardware import trials
from kernbench.hardware.environment import COMPILED
from kernbench.training import compiling
from kernbench.training.step import Rates
from kernbench.training.stepper import Stepper
from tests.helpers import small_step


@pytest.fixture
def compile_with(monkeypatch):
    """Takes a backend for torch.compile. Every route takes the same time, and so counts as no slower."""
    torch.compiler.reset()
    monkeypatch.setattr(compiling, "_verdicts", {})
    monkeypatch.setattr(trials, "_milliseconds", lambda action, device: 1.0)
    return lambda backend: monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))


def trained(name, compile_network):
    step, batches = small_step(name)
    stepper = Stepper(step, compile_network=compile_network)
    stepper.prepare(Rates(0.05, 5e-4, 0.01), batches)
    for batch in batches:
        stepper(batch)
    return stepper


def test_one_graph_serves_every_method(compile_with):
    graphs = []
    compile_with(lambda graph, inputs: graphs.append(graph) or graph)
    for name in ("base", "eadk", "srip"):
        stepper = trained(name, True)
        assert stepper.routes[COMPILED] == "taken" and list(stepper.step.compiled) == [20]
        torch.testing.assert_close(stepper.step.state(), trained(name, False).step.state(), rtol=0, atol=0)
    assert len(graphs) == 1


def no_compiler(graph, inputs):
    raise RuntimeError("no working C++ compiler")


@pytest.mark.parametrize(
    ("backend", "reason"),
    [(no_compiler, "C++ compiler"), (lambda graph, _: lambda *x: [1.2 * y for y in graph(*x)], "its error was")],
)
def test_a_failed_or_wrong_compilation_is_left_for_all_methods_with_one_line(compile_with, caplog, backend, reason):
    compile_with(backend)
    for name in ("base", "so"):
        stepper = trained(name, True)
        assert reason in stepper.routes[COMPILED]
        torch.testing.assert_close(stepper.step.state(), trained(name, False).step.state(), rtol=0, atol=0)
    assert caplog.text.count("left out") == 1
