"""Each part of a recipe inside the step's CUDA graph."""

import pytest
import torch

from kernbench.hardware import runtime
from kernbench.runs.names import OPTIMIZERS
from kernbench.runs.schedule import rate_share
from kernbench.training import optimizers
from kernbench.training.step import Rates
from kernbench.training.stepper import Stepper
from tests.helpers import small_step, stored

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


PARTS = [{"dropout": 0.3}, *({"more_augment": [name]} for name in ("resized-crop", "cutout", "mixup", "cutmix"))]


@pytest.mark.parametrize(
    ("optimizer", "parts"), [(name, {}) for name in OPTIMIZERS] + [("sgd", parts) for parts in PARTS], ids=str
)
def test_graph_against_eager_under_warm_up_and_cosine(optimizer, parts, monkeypatch):
    """Both start each step from the same state and seed. Adam and Muon would magnify any change in rounding."""
    runtime.prepare(torch.device("cuda", 0), "fp32")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    make = optimizers.named(optimizer, 0.9)
    (step, batches), (eager, _) = (small_step("so", "cuda", optimizer=make, **parts) for _ in range(2))
    step.label_smoothing = eager.label_smoothing = 0.1
    stepper, rates = Stepper(step), Rates(0.01, 0.05, 1e-3)
    stepper.prepare(rates, batches)
    assert stepper.eager_reason is None and not any(each.failure for each in stepper.verdicts.values())
    for taken, batch in enumerate(2 * batches):
        eager.load(step.state())
        for each, take in ((step, stepper), (eager, lambda batch: eager(batch, None))):
            each.set_rates(rates._replace(lr=rates.lr * rate_share(taken, 2, 6)))
            torch.manual_seed(taken)
            take(batch)
        torch.testing.assert_close(step.state(), eager.state(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("optimizer", ["nesterov", "adamw", "muon"])
@pytest.mark.parametrize("model", ["resnet8", "vit-tiny", "torchvision/efficientnet_b0"])
def test_a_whole_run_in_the_default_precision_keeps_its_graph(cli, tiny, model, optimizer):
    """The ViT has dropout, and the EfficientNet drop-path."""
    tiny.write_text(f"{tiny.read_text()}optimizer: {optimizer}\nlr: {{peak: 1e-3, warmup: 1}}\ncoefficient: auto\n")
    cli(f"train tiny.yaml --device cuda --set model={model}")
    assert [(run.state, run.eager) for _, run in stored().values()] == [("finished", None)] * 2
