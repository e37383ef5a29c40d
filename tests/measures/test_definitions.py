"""Each measure against an outside implementation or a closed form."""

import copy
import math

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss
from torch import nn
from torch.nn.utils import parametrizations, prune
from torchvision.transforms import functional as vision

from kernbench.data.images import Split
from kernbench.measures import attack, corruptions, pruning, scoring
from kernbench.models import resnets
from kernbench.regularizers.layers import select

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pictures(count=40, height=20, width=20, channels=3):
    pixels = np.random.default_rng(0).integers(256, size=(count, height, width, channels), dtype=np.uint8)
    return Split(pixels, np.arange(count))


def test_calibration_and_log_loss_agree_with_scikit_learn():
    logits, labels = 2 * torch.randn(3000, 5), torch.randint(5, (3000,))
    labels[:1500] = logits[:1500].argmax(1)
    found = scoring.score(nn.Identity(), zip(logits.split(700), labels.split(700), strict=True))
    chances = logits.double().softmax(1).numpy()
    right, confidence = chances.argmax(1) == labels.numpy(), chances.max(1)
    accuracies, confidences = calibration_curve(right, confidence, n_bins=15)
    counts = np.histogram(confidence, 15, (0, 1))[0]
    expected = 100 * np.average(abs(accuracies - confidences), weights=counts[counts > 0])
    assert found.calibration_error == pytest.approx(expected, rel=1e-9)
    assert found.log_loss == pytest.approx(log_loss(labels, chances), rel=1e-9)
    assert found.top1 == pytest.approx(100 * right.mean())


def test_certainty_and_overflow():
    certain = scoring.score(nn.Identity(), [(torch.tensor([[1000.0, 0], [1000, 0]]), torch.tensor([0, 1]))])
    assert (certain.calibration_error, certain.log_loss) == (50, 500)
    broken = scoring.score(nn.Identity(), [(torch.tensor([[math.inf, 0]]), torch.tensor([0]))])
    assert broken.top1 == 0 and math.isnan(broken.calibration_error)


@pytest.mark.parametrize(("scale", "steps"), [(1, 1), (1, 10), (1e4, 10)])
def test_the_attack_finds_a_linear_models_worst_case(scale, steps):
    """At the large scale, the log loss's own gradient is 0 in float32."""
    model, epsilon = nn.Sequential(nn.Flatten(), nn.Linear(48, 2, bias=False)), 0.03
    images = (1.4 * torch.rand(300, 3, 4, 4) - 0.2).clamp(0, 1)
    with torch.no_grad():
        model[1].weight.sub_(model[1].weight.mean(1, keepdim=True)).mul_(scale)
        labels = model(images).argmax(1)
        labels[:20] = 1 - labels[:20]
        towards = model[1].weight[labels] - model[1].weight[1 - labels]
    worst = (images.flatten(1) - epsilon * towards.sign()).clamp(0, 1)
    expected = (worst * towards).sum(1) > 0
    found = attack.withstands(model, zip(images.split(64), labels.split(64), strict=True), epsilon, steps)
    assert 50 < expected.sum() < 250 and torch.equal(found, expected)


def test_the_attack_stays_within_its_ball_and_the_range_of_pixels():
    seen, model = [], nn.Sequential(nn.Conv2d(1, 3, 4), nn.Flatten())
    model.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].detach().clone()))
    model[0].bias.data[0] = 100
    images = torch.rand(8, 1, 4, 4).round()
    assert attack.withstands(model, [(images, torch.zeros(8, dtype=torch.int64))], 0.25, 5).all()
    tried = torch.stack(seen)
    assert (tried - images).abs().max() == 0.25 and tried.min() == 0 and tried.max() == 1


def with_statistics(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.weight, module.bias, module.running_mean, module.running_var):
                nn.init.uniform_(values, 0.5, 1.5)
    return model.eval()


@pytest.mark.parametrize(
    ("name", "following"),
    [("resnet8", {"conv1": "bn1", "conv2": "bn2"}), ("wrn-10-1", {"conv1": "bn2"})],
)
@torch.no_grad()
def test_pruning_agrees_with_torch_and_is_undone(name, following):
    """A wide block adds its shortcut to conv2's output in place, so the next batch norm is not conv2's."""
    model, images = with_statistics(resnets.build(name, 3, 5)), torch.rand(4, 3, 8, 8)
    layers, twin, before = select(model, ["conv"])[0], copy.deepcopy(model), model(images)
    for layer in layers:
        conv = prune.ln_structured(twin.get_submodule(layer.name), "weight", amount=0.3, n=1, dim=0)
        block, _, own = layer.name.rpartition(".")
        for part in ("weight", "bias") if own in following else ():
            prune.custom_from_mask(twin.get_submodule(f"{block}.{following[own]}"), part, conv.weight_mask[:, 0, 0, 0])
    with pruning.pruned(model, layers, 0.3, images):
        assert torch.allclose(model(images), twin(images), atol=1e-6) and not torch.allclose(model(images), before)
        pruning.reestimate(model, [(images, None)])
    assert torch.equal(model(images), before)


@torch.no_grad()
def test_pruning_reaches_computed_weights_and_attention():
    conv = parametrizations.weight_norm(nn.Conv2d(3, 4, 3)).eval()
    images = torch.rand(2, 3, 5, 5)
    with pruning.pruned(conv, select(conv, "*")[0], 0.99, images):
        assert (conv(images) != 0).any(0).flatten(1).any(1).sum() == 1
    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    nn.init.ones_(block.self_attn.in_proj_bias)
    nn.init.ones_(block.self_attn.out_proj.bias)
    tokens = torch.rand(2, 3, 8)
    with pruning.pruned(block, select(block, "*")[0], 0.25, tokens):
        projected = nn.functional.linear(tokens, block.self_attn.in_proj_weight, block.self_attn.in_proj_bias)
        assert [(third == 0).all(1).all(0).sum() for third in projected.chunk(3, 2)] == [2, 2, 2]
        assert (block.self_attn(tokens, tokens, tokens)[0] == 0).all(1).all(0).sum() == 2


def test_statistics_are_reestimated_without_dropout():
    model, images = with_statistics(nn.Sequential(nn.Dropout(0.5), nn.BatchNorm2d(3))), torch.rand(12, 3, 4, 4)
    pruning.reestimate(model, [(some, None) for some in images.split(4)])
    variances = torch.stack([some.var((0, 2, 3)) for some in images.split(4)])
    assert torch.allclose(model[1].running_mean, images.mean((0, 2, 3)))
    assert torch.allclose(model[1].running_var, variances.mean(0)) and not model[1].training


def corrupted(split, kind, count="all"):
    images, labels = map(torch.cat, zip(*corruptions.corrupted(split, kind, count, CPU), strict=True))
    return (255 * images).round(), labels


@pytest.mark.parametrize("kind", corruptions.KINDS)
def test_a_corruption_is_fixed_and_grows_with_its_severity(kind, monkeypatch):
    split = pictures(width=24)
    images, labels = corrupted(split, kind)
    monkeypatch.setattr(scoring, "_MOST", 7)
    assert torch.equal(images, corrupted(split, kind)[0])
    errors = (images - torch.from_numpy(split.images).permute(0, 3, 1, 2)[labels]).square().reshape(5, -1).mean(1)
    assert errors[0] > 0 and (errors.diff() > 0).all()
    for shape in [(1, 1, 1), (3, 9, 5)]:
        assert corrupted(pictures(6, *shape), kind, 10)[0].shape == (10, shape[2], *shape[:2])


def test_corruptions_agree_with_other_libraries_and_their_strengths():
    def apply(kind, images, strength):
        return corruptions.KINDS[kind][0](images, strength, np.random.RandomState(0))

    images, inner = torch.rand(4, 1, 20, 20, dtype=torch.float64), (..., slice(4, -4), slice(4, -4))
    assert torch.allclose(apply("contrast", images, 0.4), vision.adjust_contrast(images, 0.4))
    assert torch.allclose(apply("gaussian_blur", images, 0.05)[inner], vision.gaussian_blur(images, 9, 1.0)[inner])
    line = nn.functional.avg_pool2d(images, (1, 3), 1, (0, 1))
    assert torch.allclose(apply("motion_blur", images, 0.1)[inner], line[inner])
    blocks = Image.fromarray(images[0, 0].float().numpy()).resize((10, 10), Image.BOX).resize((20, 20), Image.NEAREST)
    assert np.allclose(apply("pixelate", images, 0.5)[0, 0], blocks)
    assert (apply("occlusion", images, 0.25) != images).sum() == 4 * 25
    assert torch.equal(apply("brightness", images, 0.1), images + 0.1)
    flat = torch.full((100, 3, 20, 20), 0.5, dtype=torch.float64)
    assert apply("gaussian_noise", flat, 0.1).std() == pytest.approx(0.1, rel=0.01)
    specks = apply("impulse_noise", flat, 0.2)
    assert [(specks == level).double().mean() for level in (0, 1)] == pytest.approx([0.1, 0.1], rel=0.03)
