import importlib
import json
import pickle
import runpy
import sys
from pathlib import Path

import pytest
import torch

import kernbench
from kernbench.errors import InputError
from kernbench.regularizers.methods import registry
from tests.helpers import NAMES, RIVALS, weight

ROOT = Path(__file__).parents[2]
MINE = ROOT / "docs" / "examples" / "mine.py"
HEADER = "import torch, kernbench\n@kernbench.register('mine')\ndef mine(weight, stride):\n"


def test_the_own_loop_example_runs():
    example = runpy.run_path(str(MINE.parent / "own_loop.py"))
    assert example["loss"].isfinite() and len(example["handle"].values) == 16 and example["handle"].coefficient > 0


def test_a_plugin_works_in_every_command(cli, tiny):
    def rows(command):
        return cli(f"{command} --format json --plugin", MINE).rows

    listed = rows("methods")
    assert [row["method"] for row in listed] == [*NAMES, *RIVALS, "mine"]
    assert (listed[-1]["options"], listed[-1]["formula"]) == ("power=4", "Σ |cos|^power over pairs of filters")
    assert rows("time --shapes 8x4 --methods Mine --engine both --budget 0")[0]["median_ms"] > 0
    assert rows("disperse --points 6 --antipodal --methods mine")[0]["min_angle"] == pytest.approx(63.435, abs=0.01)
    assert len(rows("check --methods mine")) == 10
    assert rows("train tiny.yaml --set methods.mine={} --set methods.mine.power=2")[2]["runs"] == 1
    assert (
        "power must be a finite number"
        in cli("train tiny.yaml --plugin", MINE, "--set", "methods.mine={power: big}", status=2).err
    )
    assert (
        "Did you mean 'power'" in cli("train tiny.yaml --plugin", MINE, "--set", "methods.mine={powr: 2}", status=2).err
    )


def test_an_edited_plugin_is_a_new_run(cli, tiny):
    for body, helper, work in [("sum", 1, 1), ("sum", 1, 0), ("mean", 1, 1), ("mean", 2, 1)]:
        Path("mine.py").write_text(f"{HEADER}    from beside import SCALE\n    return SCALE * weight.{body}()\n")
        Path("beside.py").write_text(f"SCALE = {helper}")
        for name in [name for name in sys.modules if name.startswith("kernbench_plugin_")]:
            del sys.modules[name]
        assert f"{work} runs to train" in cli("train tiny.yaml --plugin mine.py --set methods=mine").err


@pytest.mark.parametrize(
    ("body", "failing"),
    [
        ("(weight * weight.detach()).sum()", {"finite differences"}),
        ("(weight / weight.norm()).pow(4).sum()", {"finite"}),
        (
            "(weight.half() ** 2).sum() if weight.dtype == torch.float32 else 1.01 * (weight**2).sum()",
            {"float32 = float64"},
        ),
    ],
)
def test_check_fails_a_wrong_plugin(cli, body, failing):
    Path("mine.py").write_text(f"{HEADER}    return {body}\n")
    rows = cli("check --plugin mine.py --methods mine --format json", status=1).rows
    assert {row["check"] for row in rows if not row["passed"]} == failing


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("    return (\n", 2, "mine.py:4: SyntaxError"),
        ("    pass\nimport nothing_of_the_kind\n", 2, "mine.py:5: ModuleNotFoundError"),
        ("    x = 1\n    return weight @ weight[0, 0, 0, :2]\n", 1, "mine.py:5: RuntimeError"),
        ("    return weight * 2\n", 1, "mine.py:2: mine must return a tensor of one number"),
        ("    return weight.exp().add_(1).sum()\n", 1, "mine.py:2: the backward pass of mine failed"),
        ("    return weight.detach().sum()\n", 1, "mine.py:2: mine has no gradient"),
    ],
)
@pytest.mark.parametrize(
    "command", ["time --shapes 4x4 --budget 0 --methods mine", "train tiny.yaml --set methods=[mine,base]"]
)
def test_errors_show_the_file_and_line(cli, tiny, command, body, status, message):
    Path("mine.py").write_text(HEADER + body)
    result = cli(f"{command} --plugin mine.py --format json", status=status)
    assert message in result.err and "Traceback" not in result.err
    if status == 1 and "train" in command:  # the other run went on
        assert [(row["failed"], row["runs"]) for row in result.rows] == [(1, 0), (0, 1)]


def test_an_entry_point(cli, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("def size(weight, scale=2):\n    return scale * weight.square().sum()\n")
    info = tmp_path / "theirs-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[kernbench.methods]\nsize = theirs:size\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.load_entry_points.cache_clear()
    w = weight(4, 2, 3, 3)
    assert kernbench.penalty("size", w, groups=2, scale=0.5).item() == pytest.approx(w.square().sum().item() / 2)
    assert cli("methods --format json").rows[-1]["method"] == "size"


def test_a_regularizer_of_a_plugin_can_be_pickled(monkeypatch):
    monkeypatch.syspath_prepend(MINE.parent)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    importlib.import_module("mine")
    regularizer = kernbench.Regularizer(torch.nn.Conv2d(4, 4, 3), "mine", layers="*", power=2)
    assert pickle.loads(pickle.dumps(regularizer))() == regularizer()


def test_names_that_are_taken(cli, tiny):
    for name in ("SO", "base"):
        with pytest.raises(InputError, match="taken"):
            kernbench.register(name)(lambda weight: weight.sum())
    with pytest.raises(InputError, match="'groups' is a setting"):
        kernbench.register("mine")(lambda weight, groups=1: weight.sum())
    kernbench.register("mine")(lambda weight, lr=1: weight.sum())
    assert "'lr' is a setting" in cli("train tiny.yaml --set methods=mine", status=2).err


def test_a_suite_still_gives_a_plugin_its_own_strength_and_normalize(cli, tiny):
    Path("mine.py").write_text(
        HEADER.replace("stride", "strength: float = 1.0, normalize: str = 'l2'")
        + "    return strength * weight.square().sum()\n"
    )
    methods = "methods={mine: {coefficient: 1e-3, strength: 0, normalize: max}, eadk: {strength: 20%, normalize: yes}}"
    cli("train --plugin mine.py --out runs --epochs 1", tiny, "--set", methods)
    ours, theirs = (
        json.loads(next(Path("runs").glob(f"*-{name}-*/run.json")).read_text()) for name in ("mine", "eadk")
    )
    assert ours["settings"]["options"] == {"strength": 0, "normalize": "max"} and ours["epochs"][0]["penalty"] == 0
    assert (theirs["settings"]["strength"], theirs["settings"]["normalize"]) == (0.2, True)
    for command, setting, message in [
        ("train", "methods={eadk: {strength: 0}}", "eadk: strength: it must be greater than 0"),
        ("train", "normalize=true", "mine has an option of that name"),
        ("tune", "seeds=0", "Give it a coefficient"),
    ]:
        given = ["--set", "methods={base: , mine: }", "--set", setting]
        assert message in cli(f"{command} --plugin mine.py --dry-run", tiny, *given, status=2).err
    with pytest.raises(ValueError, match="could mean"):
        kernbench.attach(model := torch.nn.Linear(2, 2), torch.optim.SGD(model.parameters()), "mine", strength=1)
