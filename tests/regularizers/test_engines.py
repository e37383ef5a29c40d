"""The fast engine against the float64 reference."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernbench
from kernbench.checks.agreement import engine_errors, relative_error, value_and_gradient
from kernbench.regularizers.cores import selfconv, transforms
from tests.helpers import ENGINES, NAMES, VARIANTS, weight


@st.composite
def layers(draw):
    axes = draw(st.sampled_from([2, 2, 2, 1, 3]))
    per_axis = lambda most: draw(st.tuples(*[st.integers(1, most)] * axes))  # noqa: E731
    groups = draw(st.sampled_from([1, 1, 2, 3]))
    shape = (groups * draw(st.integers(1, 20)), draw(st.integers(1, 9)), *per_axis(7 if axes < 3 else 4))
    w = weight(*shape, seed=draw(st.integers(0, 999)), scale=draw(st.sampled_from([0.1, 0.7, 3])))
    if draw(st.booleans()):
        w = w.movedim(1, -1).contiguous().movedim(-1, 1)
    return w, {"stride": per_axis(3), "dilation": per_axis(draw(st.sampled_from([1, 1, 2]))), "groups": groups}


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(layer=layers())
def test_any_layer(name, options, layer):
    assert max(engine_errors(name, layer[0], **layer[1], **options)) < 1e-4


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("shape", "stride", "memory_format"),
    [
        ((300, 70, 3, 3), 1, torch.contiguous_format),
        ((260, 130, 3, 3), 2, torch.channels_last),
        ((400, 12, 3, 3), 1, torch.channels_last),
        ((600, 260, 1, 1), 1, torch.contiguous_format),
        ((64, 3, 7, 7), 2, torch.contiguous_format),
    ],
)
def test_layers_large_enough_for_the_blocked_paths(name, shape, stride, memory_format):
    w = weight(*shape).contiguous(memory_format=memory_format)
    assert max(engine_errors(name, w, stride=stride)) < 1e-4


def test_a_very_overcomplete_layer_and_the_points_that_fail_on_it(monkeypatch):
    w = weight(1200, 3, 3, 3)
    exact = value_and_gradient("eadc", w.double())  # the reference takes too long at this size
    assert max(map(relative_error, value_and_gradient("eadc", w), exact)) < 1e-4
    monkeypatch.setitem(transforms._REAL_POINTS, 3, [(2, 1), (2, -1), (1, 1), (-1, 2), (1, 2)])
    monkeypatch.setattr(selfconv, "transforms", transforms.transforms.__wrapped__)
    assert max(map(relative_error, value_and_gradient("eadc", w), exact)) > 1e-4


def test_millions_of_terms_are_summed_accurately():
    assert max(engine_errors("eadk", weight(3000, 64))) < 1e-5


@pytest.mark.parametrize("shape", [(5, 9, 3, 3), (9, 4, 2, 5), (6, 6, 1, 1)])
@pytest.mark.parametrize("squared", [True, False])
def test_ocnn_by_columns(shape, squared):
    assert max(engine_errors("ocnn", weight(*shape), side="columns", squared=squared)) < 1e-4


@pytest.mark.parametrize("name", ["eadk", "eadc", "mst", "ph0", "mma", "mhe"])
@pytest.mark.parametrize("gap", [1e-1, 1e-2, 2e-3])
def test_nearly_parallel_filters_keep_full_accuracy(name, gap):
    w = weight(6, 20, 3, 3)
    w[1] = w[0] + gap * w[1]
    assert max(engine_errors(name, w)) < 1e-4


@pytest.mark.parametrize("name", ["eadk", "eadc", "mma", "mhe"])
def test_dead_filters_are_judged_against_the_whole_layer(name):
    w = weight(8, 3, 3, 3)
    w[4:] *= 1e-6
    assert max(engine_errors(name, w, groups=2)) < 1e-4
    norm_term = 4 if name.startswith("ead") else 0
    torch.testing.assert_close(kernbench.penalty(name, w, groups=2), kernbench.penalty(name, w[:4]) + norm_term)


@pytest.mark.parametrize("name", NAMES)
def test_a_model_is_the_sum_of_its_layers_also_when_batched(name):
    torch.manual_seed(0)
    convs = [torch.nn.Conv2d(6, 6, 3, stride=s, groups=g) for s, g in [(1, 1), (2, 1), (1, 1), (1, 2), (1, 2)]]
    model = torch.nn.Sequential(*convs, torch.nn.Linear(5, 7))
    weights = [layer.weight for layer in model]
    results = []
    for engine in ENGINES:
        value = kernbench.Regularizer(model, name, layers="*", engine=engine)()
        results.append([value.detach(), *torch.autograd.grad(3 * value, weights)])
    assert max(map(relative_error, *results)) < 1e-4


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_layer_that_doubles_the_width_shares_a_batch_unharmed(name, options, memory_format):
    torch.manual_seed(0)
    convs = [
        torch.nn.Conv2d(c, 24, 2, stride=s, groups=g) for c, s, g in [(12, 2, 1), (24, 1, 1), (12, 1, 1), (24, 1, 2)]
    ]
    model = torch.nn.Sequential(*convs, torch.nn.Conv2d(48, 24, 2, groups=2)).to(memory_format=memory_format)
    weights, results = [layer.weight for layer in model], []
    for engine in ENGINES:
        value = kernbench.Regularizer(model, name, layers="*", engine=engine, **options)()
        results.append([value.detach(), *torch.autograd.grad(value, weights)])
    assert max(map(relative_error, *results)) < 1e-4
    assert [gradient.stride() for gradient in results[0][1:]] == [weight.stride() for weight in weights]


@pytest.mark.parametrize("name", ["ocnn", "eadc"])
def test_a_gradient_is_not_overwritten_by_the_next_call(name):
    first = value_and_gradient(name, weight(128, 64, 3, 3))[1]
    kept = first.clone()
    value_and_gradient(name, weight(128, 64, 3, 3, seed=1))
    assert torch.equal(first, kept)


@pytest.mark.parametrize("name", NAMES)
def test_the_weight_is_left_alone(name):
    w = weight(8, 4, 3, 3)
    value_and_gradient(name, w)
    assert torch.equal(w, weight(8, 4, 3, 3))
