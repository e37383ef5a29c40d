import pytest

from kernbench.runs.schedule import rescaled, value_at
from kernbench.suite import bundled
from kernbench.suite.expansion import load

CLEAN = """\
dataset: [cifar100]
model: [resnet18]
seeds: [0, 1]
epochs: 200
weight_decay: {0: 0.0001}
augment: [crop, flip]
methods:
  base: {}
  eadk: {coefficient: {0: 0.2, 20: 0.001}, ratio: 0.5, layers: [conv]}
  again: {method: eadk, coefficient: {0: 0.2, 20: 0.001}, ratio: 0.5, layers: [conv]}
"""
MERGED = (
    CLEAN[: CLEAN.index("  again")].replace("eadk: {", "eadk: &shared {") + "  again: {<<: *shared, method: eadk}\n"
)
AS_TYPED = {
    "exponents": CLEAN.replace("0.0001", "1e-4").replace("0.001", "1E-3").replace("0.5", "5e-1"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "document markers": f"---\n{CLEAN}---\n# notes\n---\n...\n",
    "names": CLEAN.replace("cifar100", "CIFAR-100").replace("resnet18", "ResNet-18").replace("eadk", "EADK"),
    "bare base": CLEAN.replace("base: {}", "Base:"),
    "anchors and merge keys": MERGED,
    "single values": CLEAN.replace("[cifar100]", "cifar100")
    .replace("[resnet18]", "resnet18")
    .replace("[conv]", "conv"),
    "constant schedule": CLEAN.replace("{0: 0.0001}", "0.0001"),
    "commas without brackets": CLEAN.replace("[0, 1]", "0, 1").replace("[crop, flip]", "Flip, Crop"),
    "quoted numbers": CLEAN.replace("200", "'200'").replace("0.0001", '"1e-4"').replace("20:", '"20":'),
    "a leading zero": CLEAN.replace("20:", "020:").replace("200", "0200"),
    "shares of the run": CLEAN.replace("20:", "10%:", 1).replace("20:", "1/10:"),
    "schedule out of order": CLEAN.replace("{0: 0.2, 20: 0.001}", "{20: 0.001, 0: 0.2, 300: 7}"),
}


@pytest.fixture
def read(tmp_path):
    def write_and_load(text, *arguments, encoding="utf-8", **keywords):
        (tmp_path / "suite.yaml").write_bytes(text.encode(encoding))
        return load(str(tmp_path / "suite.yaml"), *arguments, **keywords)

    return write_and_load


@pytest.mark.parametrize("habit", AS_TYPED)
def test_as_people_write_it(read, habit):
    assert read(AS_TYPED[habit]) == read(CLEAN)


def test_utf_16(read):
    assert read(CLEAN, encoding="utf-16") == read(CLEAN)


def test_labels_that_yaml_would_take_for_something_else(read):
    labels = ["no", "1e-3", "2024-01-01", "null", "007"]
    suite = read(CLEAN + "".join(f"  {label}: {{method: so}}\n" for label in labels))
    assert [variant.label for variant in suite.variants[3:]] == labels


def test_defaults_are_the_thesis_recipe_fitted_to_the_length(read):
    settings = read("{dataset: digits, model: resnet8, epochs: 10, methods: [ph0]}").variants[0].settings
    assert settings["lr"] == {0: 0.1, 3: 0.02, 6: 4e-3, 8: 8e-4}
    assert settings["coefficient"] == {0: 1e-3, 1: 1e-4, 3: 1e-5, 4: 1e-6, 6: 0}
    assert (settings["batch_size"], settings["momentum"], settings["weight_decay"]) == (256, 0.9, {0: 5e-4})


@pytest.mark.parametrize("length", [1, 3, 10, 200, 333])
def test_a_rescaled_schedule_takes_the_value_at_the_same_share(length):
    schedule = {0: 5.0, 20: 4.0, 50: 3.0, 70: 2.0, 120: 0.0}
    values = [value_at(rescaled(schedule, 200, length), epoch) for epoch in range(length)]
    assert values == [value_at(schedule, epoch * 200 / length) for epoch in range(length)]


def test_set_and_epochs(read, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert read(CLEAN.replace("cifar100", "a.npz")).datasets == [str(tmp_path / "a.npz")]
    suite = read(CLEAN, ["dataset=a.npz", "seeds=[3, 4]", "methods.EADK.ratio=1e-2"], epochs=10, only=["eadk"])
    assert (suite.datasets, suite.seeds) == ([str(tmp_path / "elsewhere" / "a.npz")], [3, 4])
    ((variant),) = suite.variants
    assert (variant.options, variant.settings["coefficient"]) == ({"ratio": 0.01}, {0: 0.2, 1: 0.001})


def test_extends_and_sweep(read):
    suite = read("extends: cifar100\nonly: [base, eadk]\nmethods:\n  eadk: {sweep: {ratio: [1e-2, 1], lr: 0.5}}")
    assert suite.name == "suite"
    assert [variant.label for variant in suite.variants] == ["base", "eadk ratio=0.01 lr=0.5", "eadk ratio=1 lr=0.5"]
    assert suite.variants[2].settings["weight_decay"] == {0: 1e-8, 20: 5e-4}
    assert (suite.variants[2].settings["lr"], suite.variants[2].options) == ({0: 0.5}, {"ratio": 1})


BUNDLED = {
    "smoke": 10,
    "modern": 60,
    "low-data": 50,
    "fashion": 60,
    "fashion-tuned": 70,
    "cifar10": 27,
    "cifar100": 27,
    "depths": 216,
    "wideresnet": 72,
    "svhn": 24,
    "layers": 42,
    "ratio": 48,
    "imagenet": 6,
}


@pytest.mark.parametrize("path", bundled.paths().values(), ids=lambda path: path.stem)
def test_bundled_suites_run_by_name(cli, path):
    own = "--set dataset=cifar10" if path.stem == "imagenet" else ""
    assert len(cli(f"train {path.stem} {own} --dry-run --data-dir none --format json").rows) == BUNDLED[path.stem]


def test_imagenet_asks_for_the_user_s_folder(cli):
    assert "--set dataset=" in cli("train imagenet", status=2).err


BOMB = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
WRONG = [
    ("epoch: 3", "epoch: unknown key 'epoch'. Did you mean 'epochs'?"),
    ("  eakd: {}", "methods.eakd: unknown method 'eakd'. Did you mean 'eadk'?"),
    ("epochs: 3", "duplicate key 'epochs', on lines 3 and 8"),
    ("  EADK: {}", "'eadk' is listed twice"),
    ("  so: {ratio: 1}", "methods.so.ratio: so has no such option"),
    ("  so: {coeficient: 1}", "Did you mean 'coefficient'?"),
    ("  so: {coefficient: .nan}", "methods.so.coefficient: it must be a finite number"),
    ("  so: {coefficient: {0: 1, 5: -1}}", "methods.so.coefficient: it must be greater than or equal to 0"),
    ("  so: {coefficient: true}", "give a number"),
    ("  so: 0.1", "methods.so: give settings such as"),
    ("  so: {layers: convv}", "Did you mean 'conv'?"),
    ("  mst: {sweep: {ratio: [1, -1]}}", "methods.mst.ratio: ratio must be"),
    ("  mst: {sweep: {ratio: [1, 1.0]}}", "comes twice"),
    ("  ocnn: {side: columns}", "stride 1 only"),
    ("  plain: {method: base, coefficient: 1}", "base has no penalty"),
    ("lr: {5: 0.1}", "lr: the schedule has no value at epoch 0"),
    ("lr: {0: 0.1, 5: 1, 05: 2}", "5 is listed twice"),
    ("lr: {0: 1, 5: 2, 50%: 3}", "both epochs and shares"),
    ("lr: {0: 1, 100%: 2}", "is not a number of epochs"),
    ("lr: {0: 1, 50%: 2, 1/2: 3}", "listed twice"),
    ("lr: 0,1", "lr: it must be a valid number"),
    ("seeds: [1, 1]", "seeds: 1 is listed twice"),
    ("precision: tf32", "this device has no tf32"),
    ("extends: tiny.yaml", "in a circle"),
    ("extends: nowhere", "extends: there is no file"),
    ("---\nepochs: 3", "above line 9 starts a second document"),
    ("layout: nchw", "unknown layout"),
    ("layout: channels-first, channels-last", "both first and last"),
    ("name:\xa0x\nseeds: 1", "non-breaking spaces"),
    ("\tname: x", "spaces, not tabs"),
    ("name: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
    ("name: &me [*me]", "contains itself"),
    (BOMB, "aliases expand"),
    ("name: " + "[" * 5000, "nested more than"),
    ("#" * 300_000, "256 KiB at most"),
    (f"  mst: {{sweep: {{ratio: &n {list(range(999))}, lr: *n, coefficient: *n}}}}", "the limit is 20,000"),
]


@pytest.mark.parametrize(("addition", "message"), WRONG, ids=[message for _, message in WRONG])
def test_wrong_input_exits_2_before_any_training(cli, tiny, addition, message):
    tiny.write_text(tiny.read_text() + addition + "\n", encoding="utf-8")
    error = cli("train tiny.yaml --device cpu", status=2).err
    assert "tiny.yaml" in error and message in error and len(error.splitlines()) == 1
    assert not (tiny.parent / "runs").exists()


def test_an_error_names_the_file_that_it_is_in(cli, tiny):
    (tiny.parent / "a.yaml").write_text("extends: [tiny.yaml, b.yaml]\nmethods: {so: {coefficient: 1}}")
    (tiny.parent / "b.yaml").write_text("methods: {so: {ratio: 1}}")
    assert "b.yaml: methods.so.ratio" in cli("train a.yaml", status=2).err
    (tiny.parent / "b.yaml").write_text("extends: a.yaml")
    assert "a.yaml -> b.yaml -> a.yaml" in cli("train a.yaml", status=2).err
    assert "--set model=resnet19: model: unknown model" in cli("train tiny.yaml --set model=resnet19", status=2).err
