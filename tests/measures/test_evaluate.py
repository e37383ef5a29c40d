import errno
import json
import shutil
import sys
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
import pytest
import torch
from PIL import Image

import kernbench
from kernbench.cli.app import main
from kernbench.data.augment import DeviceImages
from kernbench.geometry.spectrum import operator_norm
from kernbench.measures import attack, cifar_c
from kernbench.measures.subject import Subject
from kernbench.models.registry import MODELS
from kernbench.runs import measures, store
from tests.helpers import DROPPING, arrays, stored, weights_of

PROMISED = ["ece", "nll", "corrupted_top1", "adversarial_top1", "pruned_top1", "operator_norm", "gap"]
SUITE = "dataset: toy.npz\nmodel: resnet8\nepochs: 3\nbatch_size: 16\naugment: []\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("trained")
    np.savez(home / "toy.npz", **arrays())
    (home / "toy.yaml").write_text(SUITE + "seeds: [0, 1]\nmethods: [base, spectral-norm]\n")
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(home / "toy.yaml"), "--out", str(home / "runs")])
    return home


@pytest.fixture
def runs(trained, tmp_path):
    """base's two seeds, and then spectral-norm's."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return sorted((tmp_path / "runs").glob("resnet8-*"))


def values(folder):
    return {name: each.value for name, each in measures.read(folder).items()}


def test_rows_are_means_over_seeds_and_a_second_call_loads_nothing(cli, runs, monkeypatch):
    records = [(folder / store.RECORD).read_bytes() for folder in runs]
    rows = cli("evaluate runs --format json").rows
    assert [(row["method"], row["runs"]) for row in rows] == [("base", 2), ("spectral-norm", 2)]
    for name in [*PROMISED, "pruned_top1_25", "corrupted_top1_contrast"]:
        assert rows[0][name] == pytest.approx(fmean(values(folder)[name] for folder in runs[:2]))
    for folder in runs:
        found = values(folder)
        assert found["final_top1"] == store.read(folder).epochs[-1]["top1"] >= found["adversarial_top1"]
        assert found["pruned_top1"] == fmean(found[f"pruned_top1_{share}"] for share in (10, 25, 50))
        inner = [weight for name, weight in weights_of(folder).items() if "layer" in name and "conv" in name]
        assert found["operator_norm"] == pytest.approx(geometric_mean(map(operator_norm, inner)))
    assert records == [(folder / store.RECORD).read_bytes() for folder in runs]
    Path("toy.npz").unlink()
    monkeypatch.delattr(Subject, "model")
    assert cli("evaluate runs --format json").rows == rows
    assert [row["ece"] for row in cli("compare runs --metric ece --format json").rows] == [row["ece"] for row in rows]
    assert "PGD top-1" in cli("evaluate runs").out


def test_it_resumes_within_a_run_and_measures_do_not_disturb_each_other(cli, runs, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    twin = shutil.copytree(runs[0], Path("twin"))
    with monkeypatch.context() as patch:
        patch.setattr(attack, "withstands", interrupt)
        cli("evaluate", runs[0], status=130)
    assert "corrupted_top1" in values(runs[0]) and "adversarial_top1" not in values(runs[0])
    monkeypatch.setattr("kernbench.measures.corruptions.corrupted", interrupt)
    cli("evaluate", runs[0])
    cli("evaluate twin --measures operator_norm")
    cli("evaluate twin --measures Pruned-top1,ece,adversarial_top1")
    assert values(twin).items() <= values(runs[0]).items()


def test_options_stay_as_stored_and_reach_late_runs(cli, runs):
    asked = "evaluate --measures adversarial_top1,pruned_top1"
    cli(asked, runs[0])
    cli(f"{asked} --epsilon 0 --shares 0,30% --no-reestimate --images all", runs[0])
    cli(asked, "runs")
    for folder in runs:
        top1 = store.read(folder).epochs[-1]["top1"]
        assert measures.read(folder)["adversarial_top1"] == (
            top1,
            {"version": 1, "images": "all", "epsilon": 0, "steps": 5},
        )
        assert values(folder)["pruned_top1_0"] == top1
        assert set(values(folder)) == {"adversarial_top1", "pruned_top1", "pruned_top1_0", "pruned_top1_30"}


def test_the_gap_uses_the_images_and_labels_that_the_run_trained_on(cli, tiny, monkeypatch):
    seen, epoch = [], DeviceImages.epoch
    monkeypatch.setattr(DeviceImages, "epoch", lambda self, *more: seen.append(self) or epoch(self, *more))
    regime = ["validation=0.25", "train_fraction=0.5", "label_noise=0.4", "image_size=12", "seeds=[3]"]
    cli("train --methods base --data-dir cache", tiny, *(f"--set={each}" for each in regime))
    (row,) = cli("evaluate runs --measures gap --data-dir cache --format json").rows
    folder, record = stored()["base"]
    guesses = kernbench.load_model(folder)(seen[0].images[:].permute(0, 3, 1, 2) / 255).argmax(1)
    assert row["train_top1"] == pytest.approx(100 * (guesses == seen[0].labels).double().mean())
    assert row["gap"] == pytest.approx(row["train_top1"] - record.epochs[-1]["top1"]) and row["split"] == "validation"


def test_format_1_runs_are_measured_and_the_unfinished_skipped(cli):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/runs", "runs")
    result = cli("evaluate runs --images 50 --format json")
    base, eadk = result.rows
    assert base["final_top1"] == stored()["base"][1].epochs[-1]["top1"] and all(base[name] for name in PROMISED)
    assert (eadk["runs"], eadk["unfinished"], eadk["ece"]) == (0, 1, None) and "are skipped" in result.out


def test_data_is_found_by_its_digest_alone(cli, runs):
    Path("far/away").mkdir(parents=True)
    Path("toy.npz").rename("far/away/toy.npz")
    np.savez("toy.npz", **arrays(seed=1))
    refusal = cli("evaluate runs --measures ece", status=2).err
    assert "toy.npz holds other images" in refusal and "--dataset" in refusal
    cli("evaluate runs --measures operator_norm")
    shutil.copy("far/away/toy.npz", "renamed.npz")
    cli("evaluate --measures ece --dataset renamed.npz", runs[0])
    Path("toy.yaml").write_text("dataset: far/away/toy.npz")
    Path("other.yaml").write_text("- not: [a suite")
    cli("evaluate runs --measures ece")
    assert all("ece" in values(folder) for folder in runs)


def test_a_folder_of_grey_images_and_a_plugins_model(cli):
    for number, (image, label) in enumerate(zip(*list(arrays().values())[:2], strict=True)):
        Path(f"data/grey/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"data/grey/{label}/{number}.png")
    Path("mine.py").write_text(DROPPING)
    suite = (
        "dataset: data/grey\nmodel: [dropping, torchvision/squeezenet1_1]\nimage_size: 20\nepochs: 1\nmethods: [base]"
    )
    Path("grey.yaml").write_text(suite)
    cli("train grey.yaml --plugin mine.py --data-dir cache")
    MODELS.clear()
    del sys.modules[next(name for name in sys.modules if name.startswith("kernbench_plugin_"))]
    assert "Give --plugin" in cli("evaluate runs --data-dir cache", status=2).err
    rows = cli("evaluate runs --plugin mine.py --data-dir cache --images 10 --format json").rows
    for row, (_, record) in zip(rows, sorted(store.scan([Path("runs")]).items()), strict=True):
        assert row["final_top1"] == record.epochs[-1]["top1"] and None not in [row[name] for name in PROMISED]


def test_damage_is_mended_or_stops_only_its_run(cli, runs):
    (runs[0] / measures.FILE).write_text("{")
    (runs[1] / store.WEIGHTS).write_bytes(b"cut short")
    (runs[2] / store.WEIGHTS).unlink()
    result = cli("evaluate runs --measures ece", status=1)
    assert "is damaged" in result.err and "1 of 3 runs could not" in result.err and "is gone" in result.out
    assert "weights.safetensors is damaged" in result.out
    assert ["ece" in values(folder) for folder in runs] == [True, False, False, True]


def test_a_read_only_study_is_still_measured(cli, runs, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(store, "lock", refuse)
    result = cli("evaluate runs --measures nll --format json")
    assert result.rows[0]["nll"] > 0 and "read-only" in json.loads(result.out)["notes"][-1]
    assert not list(Path("runs").glob(f"*/{measures.FILE}"))


def test_cifar_c_files_are_scored_if_they_fit(cli, runs):
    data, model = arrays(), kernbench.load_model(runs[0])
    dimmed = np.concatenate([data["x_test"] // severity for severity in range(1, 6)])
    Path("c").mkdir()
    for name, content in {"fog": dimmed, "snow": dimmed[::-1], "spatter": dimmed}.items():
        np.save(f"c/{name}.npy", content)
    np.save("c/labels.npy", labels := np.tile(data["y_test"], 5).astype(np.uint8))
    result = cli("evaluate --measures cifar_c_top1 --cifar-c c", runs[0])
    guesses = model(torch.from_numpy(dimmed).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    fog, snow = 100 * np.mean(guesses == labels), 100 * np.mean(guesses[::-1] == labels)
    expected = {"cifar_c_top1": (fog + snow) / 2, "cifar_c_top1_fog": fog, "cifar_c_top1_snow": snow}
    assert values(runs[0]) == pytest.approx(expected) and "not the benchmark's" in result.err

    files, larger = cifar_c.Files(Path("c")), cifar_c.Split(np.zeros((16, 12, 12, 3), np.uint8), data["y_test"])
    assert files.fits(larger, 12) and not files.fits(larger, None)
    assert torch.cat([x for x, _ in files.corrupted(larger, "fog", 10, torch.device("cpu"))]).shape == (10, 3, 12, 12)
    np.save("c/labels.npy", labels[::-1])
    assert "not made from the images" in cli("evaluate runs --cifar-c c", status=2).err
    Path("c/fog.npy").write_bytes(Path("c/fog.npy").read_bytes()[:300])
    assert "cut short" in cli("evaluate runs --cifar-c c", status=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--measures eec", "Did you mean 'ece'"),
        ("--measures cifar_c_top1", "--cifar-c"),
        ("--cifar-c nowhere", "labels.npy"),
        ("--epsilon 8", "such as 8/255"),
        ("--epsilon 1/0", "such as 8/255"),
        ("--shares 0.1,nan", "such as 25%"),
        ("--images 0", "or all"),
        ("--dataset nowhere.npz", "no file or folder"),
        ("--methods so", "unknown label"),
    ],
)
def test_bad_input_stores_nothing(cli, runs, options, message):
    assert message in cli(f"evaluate runs {options}", status=2).err
    assert not list(Path("runs").glob(f"*/{measures.FILE}"))
