"""What a table says when runs are not alike."""

from pathlib import Path

import pytest

from kernbench.regularizers.methods.registry import BUILT_IN
from kernbench.regularizers.names import USUAL_OPTIONS
from kernbench.runs import store
from tests.helpers import record

EADK = {"engine": "fast", "layers": ["conv"], "coefficient": {"0": 0.2, "5": 0}, "options": {"ratio": 0.1}}


@pytest.fixture
def table(cli):
    def compare(runs, *arguments):
        for i, run in enumerate(runs):
            Path("runs", str(i)).mkdir(parents=True, exist_ok=True)
            store.save(Path("runs", str(i)), run)
        rows = cli("compare runs --format json", *arguments).rows
        return {row["method"]: row for row in rows}, cli("compare runs", *arguments).out

    return compare


def study(seeds=range(3), gain=3.0, **settings):
    base = [record(seed=seed, top1=50 + seed) for seed in range(3)]
    return base + [record("eadk", seed, 50 + 1.01 * seed + gain, **EADK | settings) for seed in seeds]


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"batch_size": 512, "augment": ["crop", "flip"]}, "batch_size=512 augment=crop+flip"),
        ({"lr": {"0": 0.5}}, "lr=0.5"),
        ({"momentum": 0.5}, "momentum=0.5"),
        ({"precision": "bf16"}, "precision=bf16"),
        ({"remainder_joined": True}, "remainder_joined=true"),
    ],
)
def test_another_recipe_gets_no_difference_unless_asked(table, change, shown):
    rows, text = table(study(**change))
    assert [rows["eadk"][key] for key in ("delta", "p_value", "relative_time", "differs")] == [None, None, None, shown]
    assert shown in text and "eadk: no Δ, as base had another recipe" in text
    rows, text = table(study(**change), "--baseline", "base")
    assert rows["eadk"]["delta"] == pytest.approx(3.01) and shown in text


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({}, None),
        ({"weight_decay": {"0": 1e-8, "2": 5e-4}}, "weight_decay={0:1e-08,2:0.0005}"),
        ({"options": {"ratio": 0.5}, "layers": ["linear"]}, "layers=linear ratio=0.5"),
        ({"engine": "reference"}, "engine=reference"),
    ],
)
def test_what_may_differ_is_shown(table, change, shown):
    rows, text = table(study(**change))
    assert (rows["eadk"]["differs"], rows["eadk"]["pairs"], rows["base"]["differs"]) == (shown, 3, None)
    assert (rows["eadk"]["coefficient"], rows["base"]["coefficient"]) == (0.2, None)
    assert "up to 0.2" in text and (shown or "") in text


def test_the_usual_options_are_the_defaults():
    assert {name: option.default for method in BUILT_IN for name, option in method.options.items()} == USUAL_OPTIONS


def test_unequal_seeds_show_their_pairs(table):
    rows, text = table(study(seeds=range(1, 6)))
    assert (rows["eadk"]["runs"], rows["eadk"]["pairs"], rows["eadk"]["delta"]) == (5, 2, pytest.approx(3.015))
    assert "pairs: seeds that both" in text and "Δ pairs 1, 2 only" in text


def test_disjoint_seeds_give_the_reason(table):
    rows, text = table(study(seeds=[7, 8]))
    assert rows["eadk"]["delta"] is None and "no Δ, as it finished seeds 7, 8, and base 0, 1, 2" in text


@pytest.mark.parametrize(("gain", "verdict", "bold"), [(3, "better", 2), (-3, "worse", 0), (-0.01, None, 0)])
def test_worse_is_marked_as_worse(table, cli, gain, verdict, bold):
    rows, text = table(study(gain=gain))
    assert rows["eadk"]["verdict"] == verdict and (verdict is None) == ("verdict" not in text)
    assert cli("compare runs --format markdown").out.count("**") == 2 * bold


@pytest.mark.parametrize(
    ("epochs", "lr", "window"), [(5, {}, 1), (40, {}, 1), (80, {}, 2), (200, {"160": 0.01}, 5), (200, {"198": 0.01}, 2)]
)
def test_the_window_suits_the_run_and_is_stated(table, epochs, lr, window):
    run = record(epochs=epochs, lr={"0": 0.1} | lr)
    run.epochs = [run.epochs[0] | {"top1": float(i)} for i in range(epochs)]
    rows, text = table([run])
    assert (rows["base"]["window"], rows["base"]["top1"]) == (window, epochs - (window + 1) / 2)
    assert ("after the last epoch" if window == 1 else f"the last {window} epochs") in text


def test_every_column_of_numbers_is_explained(table):
    text = table(study(seeds=range(1, 6), on=5), "--geometry")[1]
    for header in ("coefficient", "runs", "top-1", "top-5", "pairs", "Δ top-1", "95% interval", "p (Holm)", "epoch s"):
        assert f"\n{header}: " in text
    assert "\nrelative time: " in text and "\nwhile on: " in text and "\ncoherence: " in text


def paced(label, ratio, on, seconds=1.0, noise=(), **settings):
    run = record(label, seconds=seconds, on=on, **EADK | settings)
    run.paces = [{"epoch": 1, "plain_ms": a, "own_ms": b} for a, b in [*[(10, 10 * ratio)] * 3, *noise]]
    return run


def test_relative_time_comes_from_the_quiet_pairs_and_not_from_the_clock(table):
    disturbed = [(50, 11), (90, 30), (40, 20), (45, 15)]
    runs = [record(seconds=9), paced("so", 1.2, 5, noise=disturbed), paced("mst", 1.8, 10), record("old", seconds=18)]
    rows, text = table(runs)
    assert [rows["so"][key] for key in ("relative_time", "relative_time_on")] == pytest.approx([1.1, 1.2])
    assert [rows[label]["time_basis"] for label in ("so", "old")] == ["steps", "epochs"]
    assert "2.00 (*)" in text and "(*) From runs timed one after another" in text and "1.10 (*)" not in text
    assert table(runs, "--baseline", "so")[0]["mst"]["relative_time"] == pytest.approx(1.8 / 1.1)


def test_paced_and_unpaced_runs_are_not_pooled(table):
    rows, _ = table([record(), paced("so", 1.2, 10), record("so", 1, seconds=7, on=10, **EADK)])
    assert (rows["so"]["runs"], rows["so"]["relative_time"]) == (2, pytest.approx(1.2))


def test_among_trials_under_several_labels_the_baseline_is_the_best(table):
    trials = [record(f"base x{i}", top1=top1, method="base", validation=0.1) for i, top1 in enumerate([40, 60, 50])]
    assert {row["baseline"] for row in table(trials)[0].values()} == {"base x1"}
