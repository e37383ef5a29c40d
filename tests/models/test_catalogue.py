"""Models by name: libraries' and plug-ins'."""

from pathlib import Path

import numpy as np
import pytest
import torch

import kernbench
from kernbench.models.registry import MODELS
from kernbench.runs.names import model_name
from tests.helpers import DROPPING, arrays, stored, weights_of

TRAIN = "train tiny.yaml --device cpu --format json"


@pytest.mark.parametrize(
    ("typed", "name"),
    [("ResNet-56", "resnet56"), ("ViT_Tiny", "vit-tiny"), (" timm/ResNet18.a1_in1k", "timm/resnet18.a1_in1k")],
)
def test_spelling(typed, name):
    assert model_name(typed) == name


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet57", "Did you mean 'resnet56'"),
        ("timm/resnet18.a1_in1", "Did you mean timm/resnet18.a1_in1k"),
        ("torchvision/mobilenet_v3_smal", "Did you mean torchvision/mobilenet_v3_small"),
        ("mobilenet_v2", "Did you mean 'torchvision/mobilenet_v2'"),
        ("torchvision/squeezenet1_1", "cannot take images of 8×8 pixels"),
    ],
)
def test_a_wrong_model_is_refused_before_any_training(cli, tiny, model, message):
    assert message in cli(f"{TRAIN} --set model=[resnet8,{model}]", status=2).err and not Path("runs").exists()
    assert message in cli(f"time --image-size 8 --model {model}", status=2).err


def test_each_model_has_its_own_default_layers_and_is_measured(cli, tiny):
    rows = cli(f"{TRAIN} --set model=[resnet8,vit-tiny] --set optimizer=adamw --methods eadk --epochs 1").rows
    assert all(row["runs"] == 1 and row["min_angle"] > 0 and row["settings"] is None for row in rows)
    (resnet,), (vit,) = (Path("runs/tiny").glob(f"{name}-*") for name in ("resnet8", "vit-tiny"))
    assert [stored(folder)["eadk"][1].settings.layers for folder in (resnet, vit)] == [["conv"], ["auto"]]
    result = cli("inspect --format json", vit)
    assert result.rows[0]["layer"] == "conv_proj" and "sorted by name" not in result.out


@pytest.mark.parametrize("model", ["timm/test_resnet", "torchvision/shufflenet_v2_x0_5"])
def test_a_library_s_model_on_grey_images_loads_as_it_was_scored(cli, tiny, model):
    data = {name: array[..., :1] if name[0] == "x" else array for name, array in arrays().items()}
    np.savez("toy.npz", **data)
    (row,) = cli(f"{TRAIN} --set model={model} --methods eadk").rows
    ((folder, _),) = stored().values()
    network = kernbench.load_model(folder)
    guesses = network(torch.from_numpy(data["x_test"]).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    assert folder.parent.name == "tiny" and 100 * np.mean(guesses == data["y_test"]) == row["top1"]


def test_time_takes_the_same_names(cli):
    Path("mine.py").write_text(DROPPING)
    command = "time --plugin mine.py --methods so --batch-size 2 --image-size 8 --budget 0 --format json --model"
    rows = cli(command, "dropping,timm/test_resnet").rows
    assert [(row["model"], row["layers"]) for row in rows[1::2]] == [("dropping", "auto"), ("timm/test_resnet", "auto")]
    assert all(row["median_ms"] > 0 for row in rows)


def test_an_edited_plug_in_starts_new_runs(cli, tiny):
    folders = []
    for name, source in (("a", DROPPING), ("b", DROPPING), ("c", DROPPING.replace("0.3", "0.4"))):
        Path(f"{name}.py").write_text(source)
        folders.append(cli(f"{TRAIN} --set model=dropping --dry-run --plugin {name}.py").rows[0]["folder"])
        MODELS.clear()
    assert folders[0] == folders[1] != folders[2]


def test_a_class_as_people_write_it(cli, tiny):
    """With `view`, a lazy layer, tied weights, and a layer that it never calls."""

    @kernbench.register_model("ResNet9")
    class Net(torch.nn.Module):
        def __init__(self, channels, classes):
            super().__init__()
            self.first, self.fc = torch.nn.Conv2d(channels, 4, 3), torch.nn.LazyLinear(classes)
            self.second, self.third, self.unused = (torch.nn.Conv2d(4, 4, 3) for _ in range(3))
            self.third.weight = self.second.weight

        def forward(self, x):
            return self.fc(self.third(self.second(self.first(x)).relu()).view(len(x), -1))

    assert [row["runs"] for row in cli(f"{TRAIN} --set model=resnet9 --set optimizer=muon").rows] == [1, 1]
    images = torch.rand(2, 8, 8, 3).permute(0, 3, 1, 2)
    assert kernbench.load_model(stored()["eadk"][0])(images).shape == (2, 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "mine.py:3: ZeroDivisionError"),
        ("None", "must return an nn.Module"),
        ("torch.nn.Conv2d(channels, classes, 1)", "must give scores of shape (2, 4)"),
        ("torch.nn.Linear(5, classes)", "cannot take images of 8×8"),
    ],
)
def test_a_faulty_plug_in_gets_one_message(cli, tiny, body, message):
    header = "import kernbench, torch\n@kernbench.register_model('mine')\n"
    Path("mine.py").write_text(f"{header}def mine(channels, classes): return {body}")
    assert message in cli(f"{TRAIN} --set model=mine --plugin mine.py", status=2).err


def test_a_built_in_name_is_taken():
    with pytest.raises(ValueError, match="is taken"):
        kernbench.register_model("ResNet-56")(lambda channels, classes: None)


def test_every_method_drops_the_same_units(cli, tiny):
    """These penalties draw random numbers, and are paced or rehearsed, but are too weak to move a weight."""
    penalty = "kernbench.register('noisy')(lambda weight: (weight * torch.randn_like(weight)).sum())"
    Path("mine.py").write_text(DROPPING + penalty)
    methods = "methods={base: , srip: {coefficient: 1e-30}, so: {strength: 1e-30}, noisy: {coefficient: 1e-30}}"
    cli(f"{TRAIN} --set model=dropping --plugin mine.py --set", methods)
    runs = stored()
    for label in ("srip", "so", "noisy"):
        torch.testing.assert_close(weights_of(runs[label][0]), weights_of(runs["base"][0]), rtol=0, atol=1e-20)
