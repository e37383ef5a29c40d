import pytest
import torch

from kernbench import Regularizer
from kernbench.models.resnets import build

COUNTS = {"resnet18": 11_220_132, "resnet34": 21_328_292, "resnet50": 23_705_252, "resnet101": 42_697_380}
COUNTS |= {"wrn-28-10": 36_536_884, "resnet8": 83_892, "resnet20": 278_324, "resnet56": 861_620}


@pytest.mark.parametrize("name", COUNTS)
def test_parameter_count_and_output(name):
    with torch.device("meta"):
        model = build(name, 3, 100)
        assert model(torch.empty(2, 3, 32, 32)).shape == (2, 100)
    assert sum(p.numel() for p in model.parameters()) == COUNTS[name]


def test_resnet18_has_16_regularized_layers():
    with torch.device("meta"):
        assert len(Regularizer(build("resnet18", 3, 100), "so").layers) == 16
