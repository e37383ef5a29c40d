"""A few small networks of other libraries. benchmarks/architectures.py has many more."""

import pytest
import torch
import torchvision

from benchmarks import architectures
from kernbench import Regularizer
from tests.helpers import NAMES

BLOCKS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT = {"image_size": 8, "patch_size": 4, "num_layers": 1, "num_heads": 2, "hidden_dim": 8, "mlp_dim": 16}
CASES = {
    "vit": (lambda: torchvision.models.VisionTransformer(**VIT), 6, ["heads.head"]),
    "convnext": (architectures.from_timm("convnext_atto", dims=(8, 8, 8, 8), depths=(1, 1, 1, 1)), 15, ["head.fc"]),
    "bert": (
        architectures.hugging_face("BertForPreTraining", **BLOCKS, **architectures.WORDS),
        14,
        ["cls.predictions.decoder", "cls.seq_relationship"],
    ),
    "gpt2": (
        architectures.hugging_face("GPT2LMHeadModel", n_embd=8, n_layer=2, n_head=2, **architectures.WORDS),
        8,
        ["lm_head"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_every_penalty_works_and_no_matrix_is_forgotten(name):
    make, covered, outputs = CASES[name]
    torch.manual_seed(0)
    model = make()
    regularizer = Regularizer(model, "so", layers="auto")
    assert len(regularizer.layers) == covered
    assert [layer for layer, reason in regularizer.skipped.items() if "output" in reason] == outputs
    assert {method: architectures.examine(model, method)[1] for method in NAMES} == {method: [] for method in NAMES}


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vgg11"])
def test_auto_is_conv_on_a_convolutional_network(name):
    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    assert repr(Regularizer(model, "so", layers="auto")) == repr(Regularizer(model, "so"))
