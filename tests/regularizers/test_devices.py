"""The GPU's code path, without a GPU."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import kernbench
from kernbench.checks.agreement import engine_errors, value_and_gradient
from kernbench.regularizers.backends.choice import forced
from kernbench.regularizers.backends.portable import Portable
from kernbench.regularizers.cores import transforms
from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.engines.fast import value_and_gradients
from kernbench.regularizers.engines.task import Task
from kernbench.regularizers.heads import spectral
from kernbench.regularizers.methods.registry import find
from tests.helpers import NAMES, VARIANTS, weight

DEVICE_VARIANTS = [variant for variant in VARIANTS if variant[0] != "ph0"]
LAYERS = [((12, 6, 3, 3), 1), ((300, 40, 3, 3), 2), ((40, 2, 1, 1), 1), ((8, 3, 5, 5), 1)]


@pytest.mark.parametrize(("name", "options"), DEVICE_VARIANTS, ids=str)
def test_no_trip_to_the_host(name, options):
    for shape, stride in LAYERS:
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
def test_no_mixed_devices(name, options):
    method = find(name)
    layouts = [Layout((stride, stride), (1, 1), 1) for _, stride in LAYERS] * 2
    try:
        with FakeTensorMode(allow_non_fake_inputs=True):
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
