"""`inspect` measures the weights that the network computes with, however they were saved."""

import argparse
import collections
import enum
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from kernbench.geometry.checkpoints.weights import read_checkpoint
from kernbench.models.resnets import build
from tests.helpers import weight

RUNS = Path(__file__).parents[1] / "fixtures" / "format-1" / "runs"
STATE = {"stem.weight": weight(6, 3, 3, 3), "stem.bias": torch.zeros(6), "body.weight": weight(4, 6)}
pytestmark = pytest.mark.filterwarnings("ignore")  # torch deprecates much of what checkpoints still hold


@pytest.fixture
def read(tmp_path):
    def saved_and_read(content, **options):
        torch.save(content, tmp_path / "a.pt", **options)
        return read_checkpoint(tmp_path / "a.pt", pytest.fail)[:2]

    torch.manual_seed(0)
    return saved_and_read


def names(result):
    return [row["layer"] for row in result.rows]


WRAPPERS = {
    "weight_norm": parametrizations.weight_norm,
    "weight_norm dim 1": lambda layer: parametrizations.weight_norm(layer, dim=1),
    "weight_norm whole": lambda layer: parametrizations.weight_norm(layer, dim=None),
    "spectral_norm": parametrizations.spectral_norm,
    "chain": lambda layer: parametrizations.spectral_norm(parametrizations.weight_norm(layer)),
    "weight_norm hook": nn.utils.weight_norm,
    "spectral_norm hook": nn.utils.spectral_norm,
    "prune": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "pruned bias": lambda layer: prune.l1_unstructured(layer, "bias", 0.5),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(("kind", "outputs"), [(nn.Conv2d, 8), (nn.ConvTranspose2d, 8), (nn.ConvTranspose2d, 4)])
def test_a_wrapped_layer_gives_its_effective_weight(read, wrapper, kind, outputs):
    layer = WRAPPERS[wrapper](kind(4, outputs, 3))
    for parameter in layer.parameters():
        parameter.data.mul_(1 + torch.rand_like(parameter))
    for training in (True, False):
        layer.train(training)(torch.ones(1, 4, 5, 5))
    weights, notes = read(nn.Sequential(layer).state_dict())
    assert list(weights) == ["0"] and not notes
    torch.testing.assert_close(weights["0"].float(), layer.weight)


def test_pruned_filters_are_dead(cli):
    torch.save(nn.Sequential(prune.ln_structured(nn.Conv2d(4, 8, 3), "weight", 0.5, 2, 0)).state_dict(), "a.pt")
    assert [(row["layer"], row["dead"]) for row in cli("inspect a.pt --format json").rows] == [("0", 4)]


def test_what_cannot_be_rebuilt_is_listed_with_its_reason(read):
    own = parametrize.register_parametrization(nn.Linear(4, 4), "weight", nn.Tanh())
    state = nn.Sequential(parametrizations.orthogonal(nn.Linear(4, 4)), own).state_dict()
    state |= {"meta.weight": torch.empty(3, 3, device="meta"), "packed.qweight": torch.ones(3, 3, dtype=torch.int32)}
    state |= {"array.weight": np.ones((3, 3)), "sparse.weight": torch.eye(3).to_sparse(), "position": torch.ones(3, 3)}
    weights, notes = read(state)
    assert list(weights) == ["sparse"] and torch.equal(weights["sparse"], torch.eye(3))
    expected = {
        "0": "0.base",
        "1": "original",
        "meta": "no values",
        "packed": "int32",
        "array": "numpy",
        "Not": "position",
    }
    assert all(note.startswith(name) and why in note for note, (name, why) in zip(notes, expected.items(), strict=True))


def test_quantised_weights(read):
    whole, scale = torch.arange(-8, 8).reshape(4, 4), torch.tensor([[1.0], [2], [3], [4]])
    real = whole * scale
    packed = torch.quantize_per_channel(real, scale[:, 0], torch.zeros(4, dtype=torch.long), 0, torch.qint8)
    state = {"int.weight": whole.to(torch.int8), "int.weight_scale": scale}
    state |= {
        "zero.weight": (whole + 8).byte(),
        "zero.weight_scale": scale[:, 0],
        "zero.weight_zero_point": torch.tensor(8),
    }
    state |= {"fp8.weight": whole.to(torch.float8_e4m3fn), "fp8.weight_scale_inv": scale.repeat(1, 2)}
    state |= {"aware.weight": real, "aware.weight_scale": scale, "aware.weight_fake_quant.scale": scale[0]}
    state |= {"conv.weight": packed, "fc._packed_params._packed_params": (packed, None)}
    weights, notes = read(state | {"nibbles.weight": whole.byte(), "nibbles.weight_scale": scale})
    assert list(weights) == ["int", "zero", "fp8", "aware", "conv", "fc"]
    assert all(torch.equal(each, real) for each in weights.values())
    assert len(notes) == 1 and notes[0].startswith("nibbles is left out")


def test_recurrent_and_attention_layers(read):
    model = nn.ModuleDict({"a": nn.LSTM(3, 4, bidirectional=True), "weight_net": nn.MultiheadAttention(4, 2)})
    matrices = [name.removesuffix(".weight") for name, each in model.named_parameters() if each.ndim == 2]
    assert list(read(model.state_dict())[0]) == matrices


class Settings(dict):
    pass


class Mode(enum.Enum):
    fast = 1


@pytest.mark.parametrize("zipped", [True, False])
def test_extras_of_any_class_are_passed_over(read, zipped):
    settings = Settings(lr=0.1, depth=3)
    settings.frozen, settings["self"] = True, settings
    extras = [argparse.Namespace(out=Path("x")), np.float64(0.7), np.random.get_state(), settings, Mode.fast, range(3)]
    extras += [collections.defaultdict(list, a=[1]), collections.deque([1, 2]), {1}, frozenset([1]), len]
    momentum = {"state": {"stem.weight": {"momentum_buffer": weight(6, 3, 3, 3)}}}
    content = {"extras": extras, "optimizer": momentum, "any": [{"key": STATE}], "class_weights": np.ones(3)}
    weights, notes = read(content, _use_new_zipfile_serialization=zipped)
    assert list(weights) == ["stem", "body"] and not notes
    assert not [each for each in torch.serialization.get_safe_globals() if "StandIn" in str(each)]


def test_a_whole_module_and_several_networks(read):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sequential(nn.BatchNorm2d(4), nn.Linear(4, 2)))
    weights, notes = read({"model": model, "ema": STATE})
    assert list(weights) == ["model/0", "model/1.1", "ema/stem", "ema/body"] and "2 sets" in notes[0]
    assert torch.equal(weights["model/1.1"], model[1][1].weight)


@pytest.mark.parametrize(("ending", "save"), [("safetensors", safetensors.torch.save_file), ("bin", torch.save)])
def test_shards(cli, ending, save):
    places = {key: f"model-0000{1 + key.startswith('body')}-of-00002.{ending}" for key in sorted(STATE)}
    for shard in set(places.values()):
        save({key: STATE[key] for key in STATE if places[key] == shard}, shard)
    Path(f"model.{ending}.index.json").write_text(json.dumps({"weight_map": places}))
    assert names(cli("inspect . --format json")) == ["stem", "body"]
    assert "one shard" in cli("inspect", places["body.weight"]).out
    Path(places["body.weight"]).unlink()
    assert f"{places['body.weight']}, which is missing" in cli("inspect .", status=2).err


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: torch.jit.script(nn.Linear(2, 2)).save("a.pt"), "TorchScript"),
        (lambda: torch.save(nn.Linear(2, 2, device="meta").state_dict(), "a.pt"), "meta tensor"),
        (lambda: torch.save(STATE, "a.pt", pickle_protocol=4), "protocol 4"),
        (lambda: torch.save({"kernel": torch.eye(2)}, "a.pt"), "named as a weight: kernel"),
        (lambda: Path("a.pt").write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
    ],
)
def test_true_refusals(cli, write, message):
    write()
    assert message in cli("inspect a.pt", status=2).err


@pytest.mark.parametrize("version", ["2.9.1+cu128", "2.10.0a0+git1234"])
def test_the_reader_of_an_old_torch_is_never_used(cli, monkeypatch, version):
    torch.save(STATE, "a.pt")
    safetensors.torch.save_file(STATE, "a.safetensors")
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch, "load", pytest.fail)
    assert "torch 2.10 or later" in cli("inspect a.pt", status=2).err
    assert len(cli("inspect a.safetensors --format json").rows) == 2


def test_stored_runs_are_in_the_network_s_order(cli):
    order = [name for name, each in build("resnet8", 1, 10).named_modules() if isinstance(each, nn.Conv2d | nn.Linear)]
    for folder in RUNS.iterdir():
        result = cli("inspect --format json", folder)
        assert names(result) == order and "sorted by name" not in result.out
        shutil.copy(next(folder.glob("*.safetensors")), "alone.safetensors")
        assert names(cli("inspect alone.safetensors --format json")) == order
