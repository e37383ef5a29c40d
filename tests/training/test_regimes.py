"""A share of the images, wrong labels, resized images and unit filters, from the suite to the table."""

import json

import pytest
import torch

from kernbench.launch import grid
from kernbench.suite.expansion import load
from kernbench.training.preparation import set_up
from tests.helpers import stored

TRAIN = "train tiny.yaml --device cpu --data-dir data --format json"


def prepared(tiny, *assignments):
    jobs = grid.plan(load(str(tiny), assignments), tiny.parent, tiny.parent / "data", [], ["fp32"], False)
    return [set_up(job, torch.device("cpu")) for job in jobs]


def true_labels(images):
    """Brightness gives them away."""
    return ((images.images[:].float().mean((1, 2, 3)) - 49.5) / 37).round().long()


@pytest.mark.parametrize(("validation", "kept"), [(0, 24), (1 / 3, 16)])
def test_the_seed_fixes_the_regime_for_all_methods_and_scored_labels_stay_clean(tiny, validation, kept):
    runs = prepared(tiny, "seeds=[0,1]", "train_fraction=0.5", "label_noise=0.25", f"validation={validation}")
    base, eadk, other_seed, _ = (run.train for run in runs)
    assert torch.equal(base.images[:], eadk.images[:]) and torch.equal(base.labels, eadk.labels)
    assert not torch.equal(base.images[:], other_seed.images[:])
    assert true_labels(base).bincount().tolist() == [kept // 4] * 4
    assert (base.labels != true_labels(base)).sum() == kept // 4
    assert all(len(run.test) == 16 and torch.equal(run.test.labels, true_labels(run.test)) for run in runs)


def test_normalize_makes_the_penalty_blind_to_lengths(tiny):
    regularizer = prepared(tiny, "normalize=true")[1].stepper.step.regularizer
    before = regularizer()
    torch._foreach_mul_([parameter.data for parameter in regularizer.parameters()], 3)
    torch.testing.assert_close(regularizer(), before)


def test_each_regime_has_its_own_baseline(cli, tiny):
    sweep = "{sweep: {label_noise: [0, 0.5]}}"
    result = cli(f"{TRAIN} --set image_size=4 --set", f"methods={{base: {sweep}, eadk: {sweep}}}")
    assert [(row["label_noise"], row["baseline"], row["pairs"]) for row in result.rows[1::2]] == [
        (0, "base label_noise=0", 1),
        (0.5, "base label_noise=0.5", 1),
    ]
    assert "image size 4" in json.loads(result.out)["title"]
    assert {run.inputs["width"] for _, run in stored().values()} == {4}


@pytest.mark.parametrize(
    ("setting", "pairs", "if_asked"),
    [
        ("train_fraction=0.5", 0, 0),
        ("optimizer=nesterov", 0, 1),
        ("label_smoothing=0.1", 0, 1),
        ("normalize=true", 1, 1),
    ],
)
def test_what_is_comparable(cli, tiny, setting, pairs, if_asked):
    row = cli(f"{TRAIN} --epochs 1 --set methods.eadk.{setting}").rows
    asked = cli("compare runs --baseline base --format json").rows
    assert [sum(each["pairs"] for each in rows) for rows in (row, asked)] == [pairs, if_asked]


def test_a_tuned_suite_keeps_every_key(cli, tiny):
    torch.save(prepared(tiny)[0].stepper.step.model.state_dict(), "start.pt")
    keys = "optimizer: muon\nlr: {peak: 1e-3, warmup: 1/3}\npretrained: start.pt\nimage_size: 4\nlabel_noise: 0.1\n"
    tiny.write_text(f"{tiny.read_text()}    normalize: true\n{keys}")
    result = cli("tune tiny.yaml --trials 2 --data-dir data --format json")
    chosen = {row["setting"]: row["value"] for row in result.rows if row["best"]}
    tuned, original = load(json.loads(result.out)["suite"]), load("tiny.yaml")
    found = {"lr": {0: chosen["lr"]}, "weight_decay": {0: chosen["weight_decay"]}, "strength": chosen["strength"]}
    assert tuned.variants[1].settings == original.variants[1].settings | found
    assert (tuned.pretrained, tuned.image_size) == (original.pretrained, 4) and "layers" not in tuned.variants[1].given
