import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import scipy.stats

from tests.helpers import record
from tests.report.studies import LUCK, NOISE, save, seeds


@pytest.fixture
def compare(cli):
    return lambda text, **more: cli(f"compare runs {text}", **more)


@pytest.fixture
def study(compare):
    for label, gain in ("base", 0), ("up", 2), ("down", -2), ("same", 0.001):
        seeds(label, gain)
    return compare


def by_method(result):
    return {row["method"]: row for row in result.rows}


def cells(result):
    """Of a Markdown table, by the first."""
    lines = [line[2:-2].split(" | ") for line in result.out.splitlines() if line.startswith("|")]
    return {first: rest for first, *rest in lines}


def test_a_metric_has_the_paired_statistics(study):
    rows = by_method(study("--metric ECE --methods up --format json"))
    base = [10 + luck for luck in LUCK]
    ours = [value + 2 + noise for value, noise in zip(base, NOISE, strict=True)]
    test = scipy.stats.ttest_rel(ours, base)
    found = [rows["up"][key] for key in ("ece", "ece_std", "delta_low", "delta_high", "p_value")]
    assert found == pytest.approx([sum(ours) / 4, scipy.stats.tstd(ours), *test.confidence_interval(), test.pvalue])
    assert rows["up"]["metric"] == "ece"


@pytest.mark.parametrize(
    ("metric", "up", "down"), [("top1", "better", "worse"), ("ece", "worse", "better"), ("operator_norm", None, None)]
)
def test_the_verdict_follows_the_direction(study, metric, up, down):
    rows = study(f"--metric {metric} --format json").rows
    found = {row["method"]: (row["significant"], row["verdict"]) for row in rows}
    assert found == {"base": (False, None), "up": (True, up), "down": (True, down), "same": (False, None)}


def test_top5_and_geometry_need_no_evaluation(compare):
    for label, level in ("base", 80), ("so", 83):
        run = record(label)
        run.geometry, run.epochs[-1]["top5"] = {"mean_angle": level / 2}, level
        save(run)
    assert [compare(f"--metric {name} --format json").rows[1]["delta"] for name in ("top5", "mean_angle")] == [3, 1.5]
    for option in ("--metric ece", "--columns method,ece"):
        assert "`kernbench evaluate runs --measures ece`" in compare(option, status=2).err


def test_only_seeds_with_a_value_on_both_sides_are_paired(compare):
    for seed, (ours, theirs) in enumerate([(1, 2), (2, 5), (None, 90), (70, None)]):
        save(record(seed=seed), ece=theirs)
        save(record("so", seed), **({"ece": ours} if ours else {}))
    result = compare("--metric ece --format json")
    assert [result.rows[1][key] for key in ("runs", "pairs", "delta")] == [4, 2, -2]
    assert "kernbench evaluate runs" in result.out and "no finite value (base)" in result.out


def test_unlike_protocols_are_neither_pooled_nor_paired(compare):
    save(record(), {"bins": 15}, ece=1)
    save(record(model="resnet20"), {"bins": 10, "version": 1}, ece=1)
    assert "bins=10 on toy resnet20" in compare("--metric ece").out
    for other in record(seed=1), record("so"):
        folder = save(other, {"bins": 10}, ece=2)
        assert "bins 15 against 10" in compare("--metric ece", status=2).err
        assert compare("--columns method,top1").out
        shutil.rmtree(folder)


def test_a_part_of_a_measure(compare):
    save(record(), pruned_top1=30, pruned_top1_25=40)
    assert compare("--columns pruned_top1_25 --format json").rows == [{"pruned_top1_25": 40}]
    assert "Did you mean 'pruned_top1_25'" in compare("--metric pruned_top1_20", status=2).err


def test_columns(study):
    assert list(study("--columns ece,Method,p_value --format json").rows[0]) == ["ece", "method", "p_value"]
    assert study("--columns method,top1_std --format csv").out.startswith("method,top1_std\nbase,0.87")
    table = cells(study("--columns method,top1,ece,operator_norm --format markdown"))
    assert table["up"] == ["**52.23 ± 0.84**\\*", "12.23 ± 0.84†", "7.232 ± 0.839‡"]
    assert table["same"] == ["50.23 ± 0.84", "10.23 ± 0.84", "5.234 ± 0.839"]
    assert cells(study("--columns method,ece,ece_std --format markdown"))["up"] == ["12.23†", "0.84"]
    message = study("--columns method,top", status=2).err
    assert "Did you mean" in message and "relative_time" in message and "nll" in message


@pytest.mark.parametrize("more", ["", "--pivot"])
def test_every_key_is_a_column(study, more):
    keys = [*study("--published --format json").rows[0], "metric", "ece_std", "mean_angle_std"]
    text = study(f"--columns {','.join(keys)} {more} --format markdown").out
    assert text.splitlines()[2].count(" | ") == len(keys) - (3 if more else 1)


def test_columns_say_what_they_hide(study):
    seeds("base", dataset="other")
    save(record("up", 9, data="toy", state="diverged"))
    text = study("--columns method,top1").out
    assert "also differ in dataset" in text and "toy up: 1 of 5 runs diverged" in text


def test_pivot(study):
    seeds("base", dataset="other")
    seeds("up", -3, dataset="other")
    seeds("down", dataset="other", state="diverged")
    table = cells(study("--pivot --format markdown"))
    assert table["method"] == ["other, resnet8", "toy, resnet8"]
    assert table["up"] == ["47.23 ± 0.84†", "**52.23 ± 0.84**\\*"]
    assert (table["down"][0], table["same"][0]) == ("diverged", "-")
    row = by_method(study("--pivot --metric ece --format json"))["up"]
    assert row["delta"] == pytest.approx({"other, resnet8": -2.9925, "toy, resnet8": 2.0075})
    assert row["verdict"] == {"other, resnet8": "better", "toy, resnet8": "worse"}
    flat = {row["method"]: row for row in csv.DictReader(io.StringIO(study("--pivot --columns ece --format csv").out))}
    assert list(flat["same"]) == ["method", "other, resnet8: ece", "toy, resnet8: ece"]
    assert (flat["same"]["other, resnet8: ece"], float(flat["base"]["toy, resnet8: ece"])) == (
        "",
        pytest.approx(10.225),
    )
    lines = study("--pivot").out.splitlines()[4:8]
    assert len({line.rindex("±") for line in lines}) == 1


@pytest.mark.parametrize("swept", [False, True])
def test_a_regime_gets_columns_and_its_methods_share_a_row(compare, swept):
    for noise in (0.0, 0.2):
        for method, gain in ("base", 0), ("so", 1 + noise):
            seeds(f"{method} label_noise={noise:g}" if swept else method, gain, method=method, label_noise=noise)
    result = compare("--pivot --format json")
    assert [row["method"] for row in result.rows] == ["base", "so"] and "worse than base:" in result.out
    expected = {"toy, resnet8, label noise 0": 1.0075, "toy, resnet8, label noise 0.2": 1.2075}
    assert result.rows[1]["delta"] == pytest.approx(expected)


def test_a_pivot_loses_no_group(compare):
    changes = [{}, {"data": "e"}, {"epochs": 20}, {"pretrained": "abc"}, {"model_source": "f"}, {"image_size": 8}]
    changes += [{"train_fraction": 0.5}, {"validation": 0.1}, {"batch_size": 8}, {"options": {"a": 1}}]
    runs = [record("so", **change) for change in changes] + [record("so epochs=10", method="so")]
    for i, run in enumerate(runs):
        for epoch in run.epochs:
            epoch["top1"] = i
        save(run)
    values = [value for row in compare("--pivot --format json").rows for value in row["top1"].values()]
    assert sorted(value for value in values if value is not None) == list(range(len(runs)))


def test_plain_rows_have_no_new_key_and_ignore_a_damaged_measure(study):
    Path("runs/0/measures.json").write_text("{")
    assert not {"metric", "ece", "findings"} & study("--format json").rows[0].keys()
    assert study("--columns method,top1,top1_std --metric top5").out
    assert "damaged" in study("--metric ece", status=2).err


def test_no_torch_is_loaded(study):
    code = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr))\n"
    code += "from kernbench.cli.app import main; main()"
    arguments = "compare runs --pivot --metric ece --columns ece,top1 --format json".split()  # noqa: SIM905
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True)
    assert done.stderr == "False\n" and len(json.loads(done.stdout)["rows"]) == 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_and_fits_the_page(study, packages):
    for label in ("base", "직교 정규화 正交", "Ортогональная регуляризация", "$x_1^{ 100% #&", "[a] " + "long=1 " * 12):
        seeds(label, 0 if label == "base" else 1, dataset="a_b & 사진", label_noise=0.2)
    options = ["", "--pivot", "--metric ece", "--columns method,top1,operator_norm", "--pivot --columns top1,ece,delta"]
    tables = "".join(study(f"{each} --format latex").out for each in options)
    Path("a.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{{packages}}}\\begin{{document}}\n{tables}\\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout
    assert r"\cmidrule(lr){2-4}\cmidrule(lr){5-7}" in tables
    if "graphicx" in packages:
        assert b"Overfull" not in done.stdout
