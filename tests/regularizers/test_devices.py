"""The GPU's code path, without a GPU."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import kernbench
from kernbench.checks.agreement import close_pair, engine_errors, value_and_gradient
from kernbench.hardware import streams
from kernbench.regularizers.backends.choice import backend_on, forced
from kernbench.regularizers.backends.portable import Portable
from kernbench.regularizers.cores import transforms
from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.engines.fast import value_and_gradients
from kernbench.regularizers.engines.task import Task
from kernbench.regularizers.heads import spectral
from kernbench.regularizers.methods.registry import find
from tests.helpers import NAMES, ON_DEVICE, VARIANTS, weight

DEVICE_VARIANTS = [variant for variant in VARIANTS if variant[0] != "ph0"]
LAYERS = [((12, 6, 3, 3), 1), ((300, 40, 3, 3), 2), ((40, 2, 1, 1), 1), ((8, 3, 5, 5), 1)]


@pytest.mark.parametrize(("name", "options"), DEVICE_VARIANTS, ids=str)
@pytest.mark.parametrize("portable", [True, False])
def test_no_trip_to_the_host(name, options, portable):
    for shape, stride in LAYERS:
        with forced(Portable() if portable else backend_on(torch.device("meta"))):
            value, gradient = value_and_gradient(name, torch.empty(shape, device="meta"), stride=stride, **options)
        assert (value.shape, value.dtype, gradient.shape, gradient.is_meta) == ((), torch.float32, shape, True)


def can_fake_cuda():
    try:
        with FakeTensorMode():
            return (~torch.empty(2, dtype=torch.bool, device="cuda"))[None].is_cuda
    except (RuntimeError, AssertionError):
        return False


@pytest.mark.skipif(not can_fake_cuda(), reason="this torch needs a driver even for fake CUDA tensors")
@pytest.mark.parametrize(("name", "options"), DEVICE_VARIANTS, ids=str)
def test_no_mixed_devices(name, options, monkeypatch):
    monkeypatch.setattr(streams, "capturing", lambda device: False)
    method = find(name)
    layouts = [Layout((stride, stride), (1, 1), 1) for _, stride in LAYERS] * 2
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), forced(Portable()):
            weights = [torch.empty(shape, device="cuda") for shape, _ in LAYERS * 2]
            noise = torch.empty(sum(map(len, weights)), device="cuda") if name == "srip" else None
            task = Task(method.penalty, method.resolve(options), layouts, noise)
            value, gradients = value_and_gradients(task, weights, wanted=True)
    finally:  # they now hold fake tensors
        transforms.transforms.cache_clear()
        spectral._antidiagonals.cache_clear()
    assert value.is_cuda and [(g.is_cuda, g.shape) for g in gradients] == [(True, w.shape) for w in weights]


@pytest.fixture
def portable():
    with forced(Portable()):
        yield


@pytest.mark.parametrize(("name", "options"), DEVICE_VARIANTS, ids=str)
def test_the_branches_that_a_gpu_takes_give_the_same_numbers(name, options, portable):
    for shape, stride in LAYERS:
        assert max(engine_errors(name, weight(*shape), stride=stride, **options)) < 1e-4
    w = weight(1, 4, 3, 3)
    assert all(t.isfinite().all() for t in value_and_gradient(name, torch.cat([w, w, -w, 0 * w]), **options))


class SplitProducts(Portable):
    """Rounds as tensor cores do under TF32 × 3, which Triton's interpreter does not imitate."""

    def product(self, left, right, out=None):
        if left.dtype != torch.float32:
            return super().product(left, right, out)
        a, b = ((operand.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32) for operand in (left, right))
        rest_a, rest_b = ((rest.view(torch.int32) & ~0x1FFF).view(torch.float32) for rest in (left - a, right - b))
        return torch.add(a @ b, rest_a @ b + a @ rest_b, out=out)


@pytest.mark.parametrize("backend", [Portable, SplitProducts])
@pytest.mark.parametrize("name", ON_DEVICE)
@pytest.mark.parametrize(("degrees", "tolerance"), [(30, 1e-4), (1, 1e-4), (0.1, 1e-3)])
def test_a_close_pair_without_float64(backend, name, degrees, tolerance):
    with forced(backend()):
        for shape in [(4, 2, 3, 3), (64, 64, 3, 3), (200, 40, 1, 1)]:
            assert max(engine_errors(name, close_pair(weight(*shape), degrees))) < tolerance


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in NAMES), ("so", {"side": "columns"})])
def test_no_d_by_d_matrix(name, options):
    w = weight(4, 100, 3, 3).requires_grad_()
    with Largest() as seen:
        kernbench.penalty(name, w, **options).backward()
    assert w.numel() <= seen.size < 900**2 / 10
