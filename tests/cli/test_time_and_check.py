import json
import sys
import time
from pathlib import Path

import pytest
import torch

import kernbench
from kernbench.hardware import memory
from kernbench.regularizers import api, precision
from kernbench.regularizers.backends import persistence
from kernbench.regularizers.methods.registry import METHODS
from kernbench.training import step
from tests.helpers import NAMES


def test_time_all_methods(cli):
    result = cli("time --shapes", "8X4, 6x3x5, 5x2x1x7", "--stride", 2, "--budget", 0, "--format", "json")
    assert [(row["shape"], row["method"]) for row in result.rows] == [
        (s, n) for s in ("8x4", "6x3x5", "5x2x1x7") for n in NAMES
    ]
    assert all(0 < row["ci_low_ms"] <= row["median_ms"] <= row["ci_high_ms"] for row in result.rows)
    assert [check["passed"] for check in json.loads(result.out)["checks"]] == [True] * 3


def test_time_reports_bars_that_differ(cli, monkeypatch):
    assert "bars equal the tree's edges" in cli("time --shapes 8x4 --methods PH0,mst --budget 0").out
    bars = persistence.bars
    monkeypatch.setattr(persistence, "bars", lambda d, *reach: bars(d, *reach) * (1 if reach else 2))
    assert "DIFFER" in cli("time --shapes 8x4 --methods ph0,mst --budget 0", status=1).out


def test_time_a_model_by_a_clock_that_only_the_work_advances(cli, monkeypatch):
    now = [0.0]

    def costing(seconds, function):
        def call(*arguments):
            now[0] += seconds
            return function(*arguments)

        return call

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(step, "network_loss", costing(1.0, step.network_loss))
    monkeypatch.setattr(api, "fast_sum", costing(0.1, api.fast_sum))
    monkeypatch.setattr(api, "reference_sum", costing(0.4, api.reference_sum))
    monkeypatch.setattr(torch, "mm", costing(0.01, torch.mm))  # the yardstick
    common = "--engine both --budget 0 --device cpu --format json"
    rows = cli(f"time --model ResNet-8 --batch-size 4 --methods base,so {common}").rows
    assert [(row["method"], row["engine"]) for row in rows] == [("base", "fast"), ("so", "fast"), ("so", "reference")]
    assert [row["relative_time"] for row in rows] == pytest.approx([1, 1.1, 1.4])
    for subject in ("--model resnet8 --penalty-only", "--shapes 8x4"):
        fast, reference = cli(f"time {subject} --methods so {common}").rows
        assert (fast["median_ms"], fast["speedup"], reference["speedup"]) == (
            pytest.approx(100),
            pytest.approx(4),
            None,
        )


def test_the_reference_is_timed_under_torch_s_own_precision(cli, monkeypatch):
    seen, reference_sum = [], api.reference_sum
    monkeypatch.setattr(
        api, "reference_sum", lambda *given: seen.append(bool(precision._published)) or reference_sum(*given)
    )
    cli("time --shapes 8x4 --methods ocnn --engine reference --budget 0")
    assert seen and all(seen)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_a_method_that_runs_out_of_memory_keeps_its_row(cli, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device: 1 << 30)
    fast, reference = cli("time --shapes 2x3000 --methods dso --engine both --budget 0 --device cpu --format json").rows
    assert (fast["failure"], reference["failure"], reference["median_ms"]) == (None, "out of memory", None)


def test_the_regression_gate(cli):
    command = "time --shapes 8x4 --methods so --budget 0 --format json"
    saved = json.loads(cli(command).out)

    def against(factor, status, keys=("median_ms", "ci_low_ms", "ci_high_ms"), **environment):
        rows = [row | {key: row[key] * factor for key in keys} for row in saved["rows"]]
        Path("saved.json").write_text(json.dumps({"rows": rows, "environment": saved["environment"] | environment}))
        return cli(f"{command} --against saved.json --tolerance 10%", status=status)

    assert against(1e4, 0).rows[0]["slower"] is False
    assert against(1e-4, 1).rows[0]["slower"] is True
    assert "threads" in against(1, 2, threads=999).err
    against(1, 2, processor="other")
    Path("saved.json").write_text("[]")
    assert "holds no timings" in cli(f"{command} --against saved.json", status=2).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("time --shapes 512", "no shape"),
        ("time --shapes 0x4", "no shape"),
        ("time --shapes 999999x4", "beyond the limit"),
        ("time --shapes 16384x65536x31", "GiB are free"),
        ("check --shapes 16384x65536x31", "GiB are free"),
        ("time --shapes 4x4 --model resnet8", "either"),
        ("time --methods eakd", "Did you mean 'eadk'"),
        ("time --methods base", "base has no penalty"),
        ("time --tolerance 10", "such as 10%"),
        ("time --against nowhere.json", "nowhere.json"),
        ("time --model wrn-27-2", "depth"),
        ("time --model resnet8 --precision fp8", "no fp8"),
        ("time --plugin nowhere.py", "no plug-in file"),
        ("compare nowhere", "no runs"),
    ],
)
def test_refusals(cli, command, message):
    assert message in cli(command, status=2).err


def test_check_passes(cli):
    rows = cli("check --shapes 12x5,20x1x2x1 --stride 2 --format json").rows
    assert {row["method"] for row in rows} == {*NAMES, "all"} and all(row["error"] <= row["tolerance"] for row in rows)
    assert {"Boruvka = networkx", "fast route = portable", "ripser's bars = tree edges", "dso = 2 so + D - M"} < {
        row["check"] for row in rows
    }


def test_check_fails_a_planted_wrong_head(cli, monkeypatch):
    right = METHODS["so"].penalty.head

    def wrong(kernels, **options):
        value, gradient = right(kernels, **options)
        return value, lambda: gradient() * 1.001

    monkeypatch.setattr(METHODS["so"].penalty, "head", wrong)
    rows = cli("check --methods so,mc --shapes 8x4 --format json", status=1).rows
    failed = {(row["method"], row["check"]) for row in rows if not row["passed"]}
    assert failed == {("so", "fast = reference"), ("so", "finite differences")}
    assert kernbench.penalty("so", 2 * torch.eye(3)) == 27  # the value alone would not have shown it
