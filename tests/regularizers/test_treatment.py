"""Methods that are more than a penalty, or less."""

import pytest
import safetensors.torch
import torch
from torch import nn

import kernbench
from kernbench.errors import InputError
from kernbench.regularizers.methods.method import Method, Penalty
from kernbench.regularizers.methods.registry import METHODS
from kernbench.regularizers.treatment import Choice, Treatment
from kernbench.runs import store


def weight_norm(module):
    nn.utils.parametrizations.weight_norm(module)


def clip(module, bound: float = 1.0):
    module.weight.clamp_(-bound, bound)


def test_each_part_gets_its_layers_and_its_own_options():
    def size(weight, scale: float = 1.0):
        return scale * weight.sum()

    def fill(module, level: float = 0.0):
        nn.init.constant_(module.weight, level)

    METHODS["all"] = Method("all", "a test", Penalty(size), before_training=fill, after_step=clip)
    model = nn.Sequential(nn.Conv2d(1, 1, 3), nn.Conv2d(1, 1, 3))
    first = model[0].weight.clone()
    treatment = Treatment(model, Choice("all", options={"level": 5, "scale": 2, "bound": 3}))
    assert treatment.regularizer() == 2 * 9 * 5
    treatment.after_step()
    assert treatment.regularizer() == 2 * 9 * 3 and torch.equal(model[0].weight, first)


def test_methods_without_a_penalty_train_from_a_suite(cli, tiny):
    METHODS["clip"] = Method("clip", "a test", after_step=clip)
    METHODS["normed"] = Method("normed", "a test", before_training=weight_norm)
    result = cli("train tiny.yaml --format json --set", "methods={clip: {bound: 0.01, layers: fc}, normed: }")
    assert [row["runs"] for row in result.rows] == [1, 1] and "coefficient" not in result.err
    runs = store.scan([tiny.parent / "runs"])
    clipped, normed = (safetensors.torch.load_file(folder / store.WEIGHTS) for folder in runs)
    assert clipped["fc.weight"].abs().max() == 0.01 < clipped["conv1.weight"].abs().max()
    assert normed.keys() == clipped.keys()
    assert [(run.settings.layers, run.settings.engine) for run in runs.values()] == [(["fc"], None), (["conv"], None)]
    assert "clip has no penalty" in cli("train tiny.yaml --set", "methods={clip: {coefficient: 1}}", status=2).err


def test_base_is_no_penalty():
    with pytest.raises(InputError, match="base has no penalty"):
        kernbench.penalty("base", torch.eye(2))
