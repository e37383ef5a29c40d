"""What only a GPU can show. `make gpu-check` runs these."""

import shutil

import pytest
import torch

import kernbench
from kernbench.checks.agreement import close_pair, engine_errors, relative_error, value_and_gradient
from kernbench.hardware import runtime
from kernbench.regularizers.backends import probes
from kernbench.regularizers.backends.choice import backend_on
from kernbench.training.step import Rates
from kernbench.training.stepper import Stepper
from tests.helpers import ON_DEVICE, RIVALS, VARIANTS, small_step, weight

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SCHEDULE = [Rates(0.02, 1e-8, 0.2), Rates(0.02, 5e-2, 1e-3), Rates(0.004, 5e-2, 0)]


@pytest.mark.parametrize(("name", "options"), [v for v in VARIANTS if v[0] != "ph0"], ids=str)
@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_fast_against_reference(name, options, precision):
    if precision not in runtime.precisions(torch.device("cuda", 0)):
        pytest.skip(f"this card has no {precision}")
    runtime.prepare(torch.device("cuda", 0), precision)
    for shape, stride in [((128, 64, 3, 3), 1), ((96, 40, 3, 3), 2), ((40, 2, 1, 1), 1), ((16, 3, 7, 4), 1)]:
        w = weight(*shape).cuda().contiguous(memory_format=torch.channels_last)
        with torch.autocast("cuda"):
            got = value_and_gradient(name, w, stride=stride, **options)
        expected = value_and_gradient(name, w.double().cpu(), stride=stride, engine="reference", **options)
        assert max(map(relative_error, got, expected)) < 1e-4, shape


@pytest.mark.parametrize("name", ["base", *ON_DEVICE, *RIVALS])
def test_graph_against_eager_across_a_schedule_change(name):
    """Both start each step from the same state, so that rounding cannot build up."""
    runtime.prepare(torch.device("cuda", 0), "fp32")
    (step, batches), (eager, _) = small_step(name, "cuda"), small_step(name, "cuda")
    stepper = Stepper(step)
    for rates in SCHEDULE:
        stepper.prepare(rates, batches)
        eager.set_rates(rates)
        assert stepper.eager_reason is None and not any(each.failure for each in stepper.verdicts.values())
        for batch in batches:
            if step.regularizer:
                eager.regularizer.generator.set_state(step.regularizer.generator.get_state())
            eager.load(step.state())
            stepper(batch)
            eager(batch, eager.draw())
            torch.testing.assert_close(step.state(), eager.state(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["eadc", *RIVALS])
def test_the_default_precision_is_captured(name):
    precision = runtime.precisions(torch.device("cuda", 0))[0]
    runtime.prepare(torch.device("cuda", 0), precision)
    step, batches = small_step(name, "cuda", precision)
    stepper = Stepper(step)
    stepper.prepare(SCHEDULE[0], batches)
    assert stepper.eager_reason is None


def test_a_plugin_that_waits_for_the_host_trains_eagerly():
    kernbench.register("waits")(lambda weight: weight.square().sum() / weight.abs().max().item())
    step, batches = small_step("waits", "cuda")
    stepper = Stepper(step)
    stepper.prepare(SCHEDULE[0], batches)
    stepper(batches[0])
    assert stepper.eager_reason and step.totals.isfinite().all() and step.totals[1] > 0


@pytest.mark.parametrize("route", probes.ROUTES)
def test_every_route_runs_and_is_right(route):
    assert backend_on(torch.device("cuda", 0)).verdict(route).failure is None


@pytest.mark.parametrize("name", ON_DEVICE)
def test_a_close_pair(name):
    assert max(engine_errors(name, close_pair(weight(64, 64, 3, 3), 0.1).cuda())) < 1e-3


@pytest.mark.parametrize("name", ON_DEVICE)
def test_the_penalty_s_own_graph(name):
    model = small_step(device="cuda")[0].model
    ours, eager = (kernbench.Regularizer(model, name) for _ in range(2))
    eager.replayed, weights = None, [layer.module.weight for layer in ours.layers]
    for _ in range(6):
        got, expected = ([value, *torch.autograd.grad(value, weights)] for value in (ours(), eager()))
        torch.testing.assert_close(got, expected)
        torch._foreach_mul_([each.data for each in weights], 1.1)
    assert ours.replayed.verdict.failure is None


def test_other_libraries_can_still_read_the_precision_flags():
    runtime.prepare(torch.device("cuda", 0), "fp32")
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


def test_rivals_are_paced_and_evaluate_agrees_with_the_cpu(cli, tiny):
    rows = cli("train tiny.yaml --device cuda --format json --set", "methods=[base, oni, svb]").rows
    assert [(row["time_basis"], row["note"]) for row in rows[1:]] == [("steps", None)] * 2
    shutil.copytree("runs", "copy")
    on_gpu = cli("evaluate runs --device cuda --format json").rows
    for ours, theirs in zip(on_gpu, cli("evaluate copy --device cpu --format json").rows, strict=True):
        for name in ("ece", "nll", "operator_norm", "gap"):
            assert ours[name] == pytest.approx(theirs[name], rel=1e-3)
