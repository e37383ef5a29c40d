"""The CPU's routes for large products, each forced whatever the processor."""

import pytest
import torch

from kernbench.checks.agreement import engine_errors
from kernbench.regularizers.backends import onednn
from kernbench.regularizers.backends.cpu import Cpu
from tests.helpers import weight

HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.skipif(not HAS_ONEDNN, reason="no oneDNN"))])
def route(request, monkeypatch):
    calls, real = [], onednn._times
    monkeypatch.setattr(onednn, "wins", lambda: request.param)
    monkeypatch.setattr(onednn, "_times", lambda *operands: calls.append(1) or real(*operands))
    yield
    assert bool(calls) == request.param == bool(Cpu().routes)


@pytest.mark.parametrize("name", ["so", "mst", "eadk", "ocnn", "eadc"])
def test_penalties(route, name):
    assert max(engine_errors(name, weight(262, 131, 3, 3), stride=2)) < 1e-4
    assert max(engine_errors(name, weight(170, 170, 2, 2))) < 1e-4


@pytest.mark.parametrize("shape", [(1, 512, 520), (3, 259, 600), (2, 270, 513)])
def test_gram(route, shape):
    rows = weight(shape[0] * shape[1], shape[2]).view(shape)
    torch.testing.assert_close(Cpu().gram(rows), rows @ rows.mT)


def test_a_batch_that_the_threads_do_not_divide(route, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    left = weight(5 * 260, 260).view(5, 260, 260)
    torch.testing.assert_close(Cpu().product(left, left.mT, out=torch.empty_like(left)), left @ left.mT)


@pytest.mark.parametrize(
    ("vendor", "family", "capability", "expected"),
    [
        ("AuthenticAMD", "26", "AVX512", HAS_ONEDNN),
        ("AuthenticAMD", "25", "AVX512", False),
        ("AuthenticAMD", "26", "AVX2", False),
        ("GenuineIntel", "6", "AVX512", False),
    ],
)
def test_onednn_is_chosen_only_where_it_wins(monkeypatch, vendor, family, capability, expected):
    monkeypatch.setattr(onednn, "processor_facts", lambda: {"vendor_id": vendor, "cpu family": family})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert onednn.wins.__wrapped__() == expected
