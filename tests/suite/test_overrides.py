import pytest

from kernbench.errors import InputError
from kernbench.suite.expansion import load

HEAD = "dataset: digits\nmodel: resnet8\nepochs: 50\n"


def column(suite, key):
    return {variant.label: (variant.settings | variant.options).get(key) for variant in suite.variants}


@pytest.mark.parametrize(("key", "value"), [("coefficient", 0.5), ("weight_decay", 0)])
def test_set_overrides_every_method(key, value):
    assert list(column(load("cifar100", [f"{key}={value}"]), key).values()) == [{0: value}] * 9


@pytest.mark.parametrize("order", [1, -1])
def test_set_for_one_method_wins_in_either_order(order):
    suite = load("cifar100", ["coefficient=0.5", "methods.so.coefficient=2"][::order], only=["so", "eadk"])
    assert column(suite, "coefficient") == {"so": {0: 2}, "eadk": {0: 0.5}}


def test_a_value_replaces_a_sweep(tmp_path):
    assert column(load("layers", ["layers=linear"], only=["eadk"]), "layers") == {"eadk": ["linear"]}
    assert column(load("ratio", ["methods.eadk.ratio=0.3"], only=["eadk"]), "ratio") == {"eadk": 0.3}
    (tmp_path / "a.yaml").write_text("extends: ratio\nmethods: {eadk: {ratio: 0.3}}")
    ratios = column(load(str(tmp_path / "a.yaml")), "ratio")
    assert (ratios["eadk"], ratios["eadc ratio=0.5"], len(ratios)) == (0.3, 0.5, 10)


def test_a_setting_that_misses_methods_gets_a_warning(cli, tmp_path):
    (tmp_path / "a.yaml").write_text(
        "extends: cifar100\ncoefficient: 0.5\nmomentum: 0.8\nmethods: {so: {coefficient: 1}}"
    )
    (line,) = cli("train a.yaml --dry-run --data-dir none").err.splitlines()
    assert "a.yaml: coefficient: it loses to the inherited values of dso, srip, ocnn, mst, eadk, eadc." in line
    assert "it changes nothing" in cli("train a.yaml --dry-run --data-dir none --methods base").err
    assert cli("train a.yaml --dry-run --data-dir none --set coefficient=1").err == ""


def test_epochs_cannot_level_rows_of_different_lengths(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text(HEAD + "methods: {base: {sweep: {epochs: [50, 100]}}, so: {epochs: 80}, mst: }")
    with pytest.raises(InputError, match=r"methods\.base\.sweep: it sweeps epochs"):
        load(str(path), epochs=2)
    with pytest.raises(InputError, match="so has 80 epochs and mst has 50 epochs"):
        load(str(path), epochs=2, only=["so", "mst"])
    assert column(load(str(path), epochs=2, only=["so"]), "epochs") == {"so": 2}
    assert column(load(str(path), ["epochs=2"]), "epochs") == {"base": 2, "so": 2, "mst": 2}
