import pytest

from kernbench.runs.names import slug, suite_folder
from kernbench.suite.expansion import load


@pytest.mark.parametrize("name", ["1.10", "007", "1e3", "2024_01", "True"])
def test_names_stay_as_typed(tmp_path, name):
    path = tmp_path / "a.yaml"
    methods = f"methods: {{{name}: {{method: so, layers: [{name}]}}, base: }}"
    path.write_text(f"name: {name}\ndataset: {name}\nmodel: resnet8\nepochs: 1\nonly: [{name}]\n{methods}")
    suite = load(str(path))
    (variant,) = suite.variants
    assert (suite.name, suite.datasets) == (name, [str(tmp_path / name)])
    assert (variant.label, variant.settings["layers"]) == (name, [name])
    suite = load("smoke", [f"name={name}", f"methods.so.layers={name}"], only=["so"])
    assert (suite.name, suite.variants[0].settings["layers"]) == (name, [name])


def test_suites_get_distinct_folders():
    names = ["실험", "연구", "실험 1", "연구 1", "दिन", "दान", "🙂", "🙃", "???", "..", "x" * 60 + "a", "x" * 60 + "b"]
    folders = [suite_folder(name) for name in names]
    assert len(set(folders)) == len(names) and folders[:3] == ["실험", "연구", "실험_1"]
    assert suite_folder("e\u0301tude\u202e/../2") == "\xe9tude_.._2"
    assert len(suite_folder("🙂" * 200).encode()) < 250


@pytest.mark.parametrize(("name", "folder"), [("1.10", "1.10"), ("my study (v2)", "my_study_v2"), ("../out", "out")])
def test_plain_names_give_plain_folders(name, folder):
    assert suite_folder(name) == slug(name) == folder


def test_a_label_in_a_runs_folder_stays_ascii():
    assert (slug("실험"), slug("λ=1 é")) == ("unnamed", "=1")
