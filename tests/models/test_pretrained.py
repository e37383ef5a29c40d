"""Starting from trained weights, and loading a finished run."""

import json
import shutil
import urllib.error
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

import kernbench
from kernbench.data import datasets
from kernbench.models import pretrained, resnets
from kernbench.models.blueprint import Blueprint
from tests.helpers import arrays, stored, weights_of

TRAIN = "train tiny.yaml --device cpu --format json"
RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1" / "runs"
IMAGENET_MEAN = [255 * value for value in (0.485, 0.456, 0.406)]


@pytest.fixture(autouse=True)
def _uncached():
    pretrained._load.cache_clear()


def publish(monkeypatch, state):
    """In place of both libraries' downloads."""

    def fetch(*arguments, **named):
        if isinstance(state, Exception):
            raise state
        return dict(state)

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", fetch)
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", fetch)


@pytest.mark.parametrize(
    ("name", "make", "head", "mean"),
    [
        ("timm/test_resnet", lambda: timm.create_model("test_resnet"), "fc", [127.5] * 3),
        ("torchvision/shufflenet_v2_x0_5", torchvision.models.shufflenet_v2_x0_5, "fc", IMAGENET_MEAN),
    ],
)
def test_published_weights_bring_their_normalisation_and_auto(cli, tiny, monkeypatch, name, make, head, mean):
    source = make()
    publish(monkeypatch, source.state_dict())
    rows = cli(f"{TRAIN} --set model={name} --set pretrained=true --set lr=0 --set batch_size=48 --epochs 1").rows
    assert [row["strength"] for row in rows] == [None, 0.1] and rows[0]["pretrained"]
    folder, run = stored()["base"]
    weights = weights_of(folder)
    assert all(torch.equal(weights[key], value) for key, value in source.named_parameters() if head not in key)
    assert len(weights[f"{head}.weight"]) == 4 and run.inputs["mean"] == pytest.approx(mean)


def test_position_embeddings_are_fitted_to_the_images(monkeypatch):
    publish(monkeypatch, timm.create_model("test_vit").state_dict())
    small, large = (pretrained.load(Blueprint("timm/test_vit", size=(n, n)), "published") for n in (32, 64))
    assert [each.state["pos_embed"].shape[1] for each in (small, large)] == [5, 17] and small.digest == large.digest


@pytest.mark.parametrize("name", ["timm/test_resnet", "torchvision/shufflenet_v2_x0_5"])
def test_weights_that_cannot_be_fetched(cli, tiny, monkeypatch, name):
    publish(monkeypatch, urllib.error.URLError("no route"))
    error = cli(f"{TRAIN} --set model={name} --set pretrained=true", status=2).err
    assert "could not be fetched" in error and "set `pretrained` to the file" in error and not Path("runs").exists()


def test_a_built_in_model_has_no_published_weights(cli, tiny):
    assert "such as timm/resnet18" in cli(f"{TRAIN} --set pretrained=true", status=2).err


def test_a_file_s_identity_is_its_values_however_it_was_saved(cli, tiny):
    model = resnets.build("resnet8", 3, 7)
    state = model.state_dict()
    safetensors.torch.save_file(state, "plain.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}}, "wrapped.ckpt")
    torch.save(model, "whole.pt")
    torch.save({key: value for key, value in state.items() if not key.startswith("fc.")}, "headless.pt")
    state["conv1.weight"][0, 0, 0, 0] += 1
    torch.save(state, "other.pt")
    files = ["plain.safetensors", "wrapped.ckpt", "whole.pt", "headless.pt", "other.pt"]
    *same, other = (cli(f"{TRAIN} --dry-run --set pretrained={file}").rows[0]["folder"] for file in files)
    assert len(set(same)) == 1 and other not in same


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: resnets.build("resnet20", 3, 4).state_dict(), "it also has layer1.1.conv1.weight"),
        (lambda: resnets.build("resnet8", 1, 4).state_dict(), "conv1.weight is (16, 1, 3, 3), not (16, 3, 3, 3)"),
        (lambda: {"conv1.weight": torch.zeros(16, 3, 3, 3)}, "it lacks bn1.weight"),
        (lambda: torch.nn.Linear(2, 2).state_dict(), "holds no weights of resnet8"),
        (lambda: {key: resnets.build("resnet8", 3, 4).state_dict() for key in ("net", "ema")}, "'net' and 'ema'"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(cli, tiny, content, message):
    torch.save(content(), "a.pt")
    assert message in cli(f"{TRAIN} --set pretrained=a.pt", status=2).err


def test_a_run_s_folder_passes_on_its_normalisation_and_is_compared_apart(cli, tiny):
    cli(f"{TRAIN} --methods base --out runs/first")
    folder, first = stored()["base"]
    np.savez("dark.npz", **{name: array // 2 if name[0] == "x" else array for name, array in arrays().items()})
    cli(f"{TRAIN} --methods eadk --set dataset=dark.npz --set pretrained={folder} --out runs/dark")
    assert stored()["eadk"][1].inputs == first.inputs
    cli(f"{TRAIN} --methods base --set dataset=dark.npz --out runs/dark")
    assert [row["pairs"] for row in cli("compare runs/dark --baseline base --format json").rows] == [0, 0]


def test_a_released_run_loads_with_the_accuracy_that_it_recorded(tmp_path):
    folder, run = stored(RELEASED)["base"]
    model, (images, labels) = kernbench.load_model(folder), datasets.load("digits", tmp_path).test
    guesses = model(torch.from_numpy(images).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    assert 100 * np.mean(guesses == labels) == pytest.approx(run.epochs[-1]["top1"]) and not model.training


def test_a_run_without_inputs_needs_its_own_images(cli, tiny):
    cli(f"{TRAIN} --methods base --set validation=0.25")
    folder = stored()["base"][0]
    old = Path(shutil.copytree(folder, "old"))
    (old / "run.json").write_text(json.dumps(json.loads((old / "run.json").read_text()) | {"inputs": None}))
    np.savez("other.npz", **arrays(seed=1))
    for dataset, message in ((None, "load_model's dataset="), ("other.npz", "does not hold the images")):
        with pytest.raises(ValueError, match=message):
            kernbench.load_model(old, dataset=dataset)
    ours, expected = kernbench.load_model(old, dataset="toy.npz"), kernbench.load_model(folder)
    torch.testing.assert_close(ours.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_what_is_no_finished_run():
    with pytest.raises(ValueError, match=r"such as .*resnet8-base"):
        kernbench.load_model(RELEASED)
    with pytest.raises(ValueError, match="Give a finished run"):
        kernbench.load_model(stored(RELEASED)["eadk"][0])
