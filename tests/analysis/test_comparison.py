from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

from kernbench.analysis.comparison import compare
from kernbench.analysis.groups import group
from kernbench.analysis.published import published
from kernbench.analysis.statistics import holm, paired
from kernbench.launch import grid
from kernbench.runs.record import Record
from kernbench.suite import expansion as suite
from tests.helpers import record


def rows(*records):
    return {
        (row["method"], row["variant"]) if row["variant"] else row["method"]: row
        for row in compare(group(records), "base")
    }


def test_paired_is_scipy_s_test():
    a, b = [71.2, 70.4, 72.9, 71.0], [70.1, 70.6, 71.5, 70.0]
    test = scipy.stats.ttest_rel(a, b)
    assert paired(list(np.subtract(a, b))) == pytest.approx((0.825, *test.confidence_interval(), test.pvalue))


def test_holm():
    assert holm([0.01, None, 0.04, 0.03, 0.5]) == pytest.approx([0.04, None, 0.09, 0.09, 0.5])


def test_differences_are_paired_by_seed():
    base = [record(seed=seed, top1=top1) for seed, top1 in enumerate([40, 50, 60, 99])]
    row = rows(*base, *(record("so", seed, top1) for seed, top1 in [(2, 61.1), (0, 41), (1, 50.9)]))["so"]
    assert (row["runs"], row["pairs"], row["significant"]) == (3, 3, True)
    assert (row["top1"], row["top1_std"], row["delta"]) == pytest.approx((51, 10.0504, 1), abs=1e-4)


@pytest.mark.parametrize("seeds", [1, 2])
def test_no_spread_gives_no_interval_and_no_winner(seeds):
    row = rows(*(record(label, seed, top1) for seed in range(seeds) for label, top1 in [("base", 10), ("so", 90)]))[
        "so"
    ]
    assert (row["delta"], row["delta_low"], row["p_value"], row["significant"]) == (80, None, None, False)


def test_the_error_rate_with_no_true_effect():
    rng, studies, false_findings, covered = np.random.default_rng(0), 600, 0, []
    for _ in range(studies):
        luck = rng.normal(size=3)
        table = rows(
            *(record(label, s, 70 + luck[s] + rng.normal(0, 0.3)) for label in ["base", *"abcdef"] for s in range(3))
        )
        false_findings += any(row["significant"] for row in table.values())
        covered += [row["delta_low"] <= 0 <= row["delta_high"] for row in table.values() if row["pairs"]]
    assert false_findings <= scipy.stats.binom.ppf(0.99, studies, 0.05) and false_findings > 5
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_only_finished_runs_are_averaged():
    states = ["finished", "diverged", "running", "pending", "failed"]
    row = rows(*(record(seed=seed, top1=50 + seed, state=state) for seed, state in enumerate(states)))["base"]
    assert [row[key] for key in ("runs", "diverged", "unfinished", "failed", "top1")] == [1, 1, 2, 1, 50]


def test_a_run_stored_twice_counts_once():
    row = rows(record(state="running", top1=1), record(), record())["base"]
    assert (row["runs"], row["unfinished"], row["top1"]) == (1, 0, 50)


def test_relative_time_over_the_schedule_and_while_on():
    row = rows(record(seconds=2), record("so", seconds=[3] * 4 + [2] * 6, on=4))["so"]
    assert (row["epoch_seconds"], row["relative_time"], row["relative_time_on"]) == pytest.approx((2.4, 1.2, 1.5))


def test_relative_time_needs_the_same_hardware():
    moved = record("moved")
    moved.environments.append(moved.environments[0] | {"processor": "other"})
    others = [record("threads", threads=8), record("bf16", precision="bf16"), moved]
    table = rows(record(), *others, record("so", 0, seconds=2), record("so", 1, seconds=9, threads=8))
    assert [table[label]["relative_time"] for label in ("threads", "bf16", "moved", "so")] == [None, None, None, 2]


def test_different_settings_are_never_pooled():
    fast = {"lr": {"0": 0.5}}
    table = rows(
        record(), record(top1=20, **fast), record("so", top1=51), record("so", 0, 22, **fast), record("so", epochs=99)
    )
    assert {key: row["delta"] for key, row in table.items() if key[0] == "so"} == {
        ("so", "epochs=10 lr=0.1"): 1,
        ("so", "epochs=10 lr=0.5"): 2,
        ("so", "epochs=99 lr=0.1"): None,
    }


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("cifar100", [], {"base": 74.84, "base-wd": None, "eadk": 76.51, "mst": 74.79}),
        ("svhn", [], {"dso": 97.08}),
        ("cifar10", ["model=resnet101"], {"eadk": 95.35, "mst": None}),
        ("ratio", [], {"eadk ratio=0.1": 76.51, "eadc ratio=0.5": 75.70, "eadc ratio=1": None}),
        ("layers", [], {"eadk layers=pointwise+conv": 76.57, "eadc layers=linear": 75.04}),
        ("cifar100", ["batch_size=128"], {"base": None}),
        ("cifar100", ["methods.eadk.target_angle=80", "methods.so.coefficient=1"], {"eadk": None, "so": None}),
    ],
)
def test_published_figures_stand_only_beside_matching_settings(name, changes, expected, tmp_path):
    jobs = grid.plan(suite.load(name, changes), tmp_path, tmp_path, [], ["fp32"], download=False)
    records = [Record.pending(job) for job in jobs]
    assert not any(published(found)[0] for found in group(records))  # not the built-in data
    for run in records:
        run.settings = replace(run.settings, data=f"digest:{run.dataset}")
    figures = {found.label: published(found)[0] for found in group(records)}
    assert {label: figures[label] for label in expected} == expected
