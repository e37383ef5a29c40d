"""Stored runs are found by a hash of their settings, so what enters it must never change by accident."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kernbench
from kernbench.runs import store

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
RELEASED = {
    "base": "857d805a53a15964",
    "so": "5e7a189fd5c3d88e",
    "dso": "70a4e0231688d537",
    "mc": "a795a451c045c4b7",
    "srip": "6b12a37071394657",
    "ocnn": "8ba7438e06fb41df",
    "ph0": "67ffa9edb426a04a",
    "mst": "276f827fb1753e29",
    "eadk": "e29f244b3f4e36b6",
    "eadc": "3827c7f9053d2913",
    "mma": "497b4e4403cd981d",
    "mhe": "012e693071305559",
}


def test_every_method_keeps_its_released_identity(cli):
    methods = ",".join(RELEASED)
    rows = cli(f"train smoke --set methods=[{methods}] --dry-run --device cpu --format json").rows
    assert {row["method"]: row["folder"][-16:] for row in rows} == RELEASED


def test_a_new_setting_needs_one_line_and_disturbs_no_stored_run(tmp_path):
    """In a copy of the package, with that line added."""
    package = Path(kernbench.__file__).parent
    shutil.copytree(package, tmp_path / "kernbench", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(package.parent / "suites", tmp_path / "suites")
    shutil.copytree(FIXTURE, tmp_path / "old")
    source = tmp_path / "kernbench" / "runs" / "settings.py"
    line = '    later: Annotated[float, Key(limits={"le": 1})] = 0.25\n'
    source.write_text(source.read_text("utf-8").replace("\n    def as_json", f"{line}\n    def as_json"), "utf-8")

    def run(command):
        line = [sys.executable, "-m", "kernbench", *command.split(), "--device", "cpu", "--format", "json"]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    assert "later: it must be less than or equal to 1" in run("train old/suite.yaml --set later=2").stderr
    Path(tmp_path, "old/more.yaml").write_text("extends: suite.yaml\nlater: 0.25\nmethods: {eadk: {later: 0.5}}")
    assert "1 runs to train, 1 already done" in run("train old/more.yaml --out old/runs").stderr
    rows = json.loads(run("compare old/runs").stdout)["rows"]
    assert [(row["method"], row["variant"], row["runs"], row["pairs"]) for row in rows] == [
        ("base", None, 1, 0),
        ("eadk", "later=0.25", 0, 0),
        ("eadk", "later=0.5", 1, 0),  # it is part of the recipe, and base had another
    ]


def test_a_record_is_written_back_as_it_was_read():
    for folder, record in store.scan([FIXTURE]).items():
        stored = json.loads((folder / store.RECORD).read_bytes())
        written = record.as_json()
        written["settings"] = record.settings.identity()
        assert {key: written[key] for key in stored} == stored


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda run: run["settings"].update(later=1), "the setting 'later', which this kernbench lacks"),
        (lambda run: run["settings"].pop("lr"), "damaged"),
        (lambda run: run["settings"].update(lr=0.1), "damaged"),
        (lambda run: run.pop("environments"), "damaged"),
        (lambda run: run.update(state="dozing"), "damaged"),
    ],
)
def test_a_record_that_cannot_be_understood_is_refused(cli, edit, message):
    run = json.loads(next(FIXTURE.glob("runs/*-base-*/run.json")).read_bytes())
    edit(run)
    Path("run.json").write_text(json.dumps(run))
    assert message in cli("compare .", status=2).err
