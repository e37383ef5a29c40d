from pathlib import Path

import numpy as np
import pytest

from kernbench.geometry.angles import adjacent_angles
from kernbench.geometry.dispersal import angle_update

THESIS = {"eadk": [90, 63.39, 41.81, 24.64], "mst": [89.32, 62.83, 46.98, 25.21]}


def test_table_5_2(cli):
    rows = cli("disperse --format json --plot figures/sphere.png").rows
    column = lambda method, key: [row[key] for row in rows if row["method"] == method]  # noqa: E731
    assert column("srip", "points") == [6, 12, 20, 60]
    for method, angles in THESIS.items():
        assert np.all(np.array(column(method, "min_angle")) >= np.array(angles) - 0.05)
    norms = np.sqrt(3 / np.array([6, 12, 20, 60]))
    assert column("so", "rms_norm") == pytest.approx(norms, abs=1e-4)
    assert column("so", "mean_norm") == pytest.approx(norms, abs=0.015)
    assert column("mst", "mean_norm") == pytest.approx([1.01] * 4, abs=0.006)
    assert Path("figures/sphere.png").read_bytes().startswith(b"\x89PNG")


def test_table_5_3_and_its_norms_are_1(cli):
    """The thesis has 0.98 and 0.95 for the last two, but the angle term cannot change a norm."""
    rows = cli("disperse --points 12 --format json --target-angle", "43, 53, 63, 73, 83").rows
    assert [row["mean_norm"] for row in rows] == pytest.approx([1] * 5, abs=1e-4)
    assert all(row["min_angle"] >= min(row["target_angle"], 63.43) - 0.01 for row in rows)
    assert rows[0]["spread"] > 5 and rows[3]["spread"] < 0.01


@pytest.mark.parametrize(
    ("arguments", "angle"), [("5 --dim 2", 72), ("5 --dim 4", 104.478), ("10 --dim 5 --antipodal", 70.529)]
)
def test_other_dimensions(cli, arguments, angle):
    (row,) = cli(f"disperse --methods eadk --format json --plot a.pdf --points {arguments}").rows
    assert row["min_angle"] == pytest.approx(angle, abs=0.01)


@pytest.mark.parametrize(("arguments", "least"), [("100 --dim 10", 67.7), ("40 --dim 4", 48), ("30 --dim 10", 81)])
def test_the_default_target_is_reached(cli, arguments, least):
    (row,) = cli(f"disperse --methods eadk --format json --points {arguments}").rows
    assert row["min_angle"] > least and row["target_angle"] == pytest.approx(row["min_angle"], abs=0.1)


@pytest.mark.parametrize(("count", "dim"), [(600, 3), (2000, 2)])
def test_many_points_reach_their_norm(cli, count, dim):
    (row,) = cli(f"disperse --methods so --format json --points {count} --dim {dim}").rows
    assert row["rms_norm"] == pytest.approx((dim / count) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("arguments", ["--methods so", "--best --effort 0.1"])
def test_a_terminal_has_a_progress_bar(cli, monkeypatch, arguments):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "100%" in cli(f"disperse --points 5,9 {arguments}").err


def test_a_method_that_only_spreads_lines_gets_a_target_for_lines(cli):
    (row,) = cli("disperse --points 3 --methods eadc --format json").rows
    assert (row["target_angle"], row["min_angle"]) == pytest.approx((90, 90), abs=0.01)


@pytest.mark.parametrize("strength", [0.05, 0.2, 0.45])
def test_the_angle_update_is_the_thesis_s(strength):
    theta = np.radians(np.arange(1, 180, 7))
    so = np.arctan(np.tan(theta) / (1 - 2 * strength)) - theta + np.pi * (theta > np.pi / 2)  # (4.7), (4.8)
    assert angle_update("so", theta, strength) == pytest.approx(so, abs=1e-10)
    assert angle_update("eadk", theta, strength) == pytest.approx(np.arctan(strength * (np.pi - 2 * theta)), abs=1e-10)


@pytest.mark.parametrize(
    ("arguments", "angle"),
    [
        ("2", 180),
        ("3 --dim 2", 120),
        ("13", 57.1367),
        ("24", 43.6908),
        ("8 --dim 4", 90),
        ("7 --antipodal", 54.7356),
        ("3 --antipodal", 90),
    ],
)
def test_best_finds_proven_optima(cli, arguments, angle):
    (row,) = cli(f"disperse --best --save best.npy --format json --points {arguments}").rows
    assert row["min_angle"] == pytest.approx(angle, abs=1e-4) == row["ideal"]
    assert adjacent_angles(np.load("best.npy"), "antipodal" in arguments).min() == row["min_angle"]


def test_a_seed_repeats_and_each_row_is_saved(cli):
    command = "disperse --best --points 9,17 --effort 0.1 --seed 3 --save p.npy --format json"
    rows = cli(command).rows
    assert rows == cli(command).rows
    assert [np.load(row["file"]).shape for row in rows] == [(9, 3), (17, 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--points 1", "at least 2"),
        ("--points 1000000", "limit is 2000"),
        ("--points 600 --best", "1500 coordinates"),
        ("--points six", "whole numbers"),
        ("--dim 1", "2 to 1024"),
        ("--target-angle 200", "up to 180"),
        ("--target-angle 100 --antipodal", "up to 90"),
        ("--target-angle nan", "numbers"),
        ("--target-angle 50 --methods so", "needs a method"),
        ("--plot sphere.txt", ".png"),
    ],
)
def test_refusals(cli, arguments, message):
    assert message in cli(f"disperse {arguments}", status=2).err
