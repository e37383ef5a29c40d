"""Optimisers, rates that change every step, label smoothing and the auto coefficient."""

import contextlib
import copy
import math
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import kernbench
from kernbench.launch import grid
from kernbench.models import resnets, vit
from kernbench.models.blueprint import Blueprint
from kernbench.runs.names import OPTIMIZERS
from kernbench.suite.expansion import load
from kernbench.training import checkpoint, optimizers, run
from kernbench.training.muon import InFloat32
from kernbench.training.preparation import set_up
from kernbench.training.step import Rates, Step
from kernbench.training.stepper import Stepper
from tests.helpers import DROPPING, small_step, stored, weights_of

TRAIN = "train tiny.yaml --device cpu --format json"


def textbook(name, model, lr, decay):
    """torch's own optimisers, with numbers for rates. Muon gets the kernels as matrices."""
    if name in ("sgd", "nesterov"):
        return [torch.optim.SGD(model.parameters(), lr, 0.9, weight_decay=decay, nesterov=name == "nesterov")], {}
    kernels = [p for p in model.parameters() if p.ndim > 1]
    hidden = {p: p.data.flatten(1) for p in kernels[1:-1] if name == "muon"}
    groups = [{"params": [p for p in kernels if p not in hidden]}]
    groups += [{"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0}]
    found = [torch.optim.AdamW(groups, lr, weight_decay=decay)]
    if hidden:
        found += [torch.optim.Muon(hidden.values(), lr, decay, 0.9, adjust_lr_fn="match_rms_adamw")]
    return found, hidden


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimiser_is_torch_s(name):
    """Both are given the same gradients."""
    step, batches = small_step(optimizer=optimizers.named(name, 0.9))
    model = copy.deepcopy(step.model).to(memory_format=torch.contiguous_format)
    theirs, matrices = textbook(name, model, 0.01, 0.5)
    step.set_rates(Rates(0.01, 0.5, 0))
    for batch in batches:
        step.loss(batch).backward()
        for ours, twin in zip(step.model.parameters(), model.parameters(), strict=True):
            twin.grad = ours.grad.clone(memory_format=torch.contiguous_format)
        for parameter, matrix in matrices.items():
            matrix.grad = parameter.grad.flatten(1)
        step.update()
        with InFloat32():
            for optimizer in theirs:
                optimizer.step()
    torch.testing.assert_close(list(step.model.parameters()), list(model.parameters()), rtol=1e-5, atol=1e-6)


def test_muon_in_float32_is_torch_s_without_its_rounding():
    updates = [torch.zeros(16, 48) for _ in range(2)]
    for update, mode in zip(updates, (InFloat32(), contextlib.nullcontext()), strict=True):
        update.grad = torch.randn(16, 48, generator=torch.Generator().manual_seed(0))
        with mode:
            torch.optim.Muon([update], lr=1.0).step()
    assert 0 < torch.dist(*updates) < 0.05 * updates[0].norm()
    assert [torch.equal(update, update.bfloat16().float()) for update in updates] == [False, True]


def test_adamw_leaves_tokens_positions_norms_and_biases_undecayed():
    with torch.device("meta"):
        model = vit.build(Blueprint("vit-tiny"))
    decayed = set(optimizers._matrices(model))
    names = {name.rpartition("layer_0.")[2] for name, p in model.named_parameters() if p in decayed}
    assert {name for name in names if "layer_" not in name} == {
        *("conv_proj.weight", "self_attention.in_proj_weight", "self_attention.out_proj.weight"),
        *("mlp.0.weight", "mlp.3.weight", "heads.head.weight"),
    }


@pytest.mark.parametrize("name", OPTIMIZERS[1:])
def test_a_traced_step_with_dropout_follows_a_changing_rate(name):
    """A trace, like a CUDA graph, bakes Python's numbers in, and refuses to read a tensor's value."""
    steps = []
    for capture in (lambda function: torch.no_grad()(make_fx(function)()), None):
        step, batches = small_step(optimizer=optimizers.named(name, 0.9), dropout=0.3)
        stepper = Stepper(step, capture)
        torch.manual_seed(1)
        stepper.prepare(Rates(0.01, 0.1, 0), batches[:2])
        for count, batch in enumerate(batches[:2], 1):
            step.set_rates(Rates(0.003 * count, 0.1, 0))
            stepper(batch)
        assert stepper.eager_reason is None
        steps.append(step)
    torch.testing.assert_close(steps[0].state(), steps[1].state(), rtol=0, atol=0)


def test_the_rate_warms_up_and_falls_by_the_step(cli, tiny, monkeypatch):
    rates, real = [], Stepper.__call__
    monkeypatch.setattr(Stepper, "__call__", lambda self, batch: rates.append(self.step.lr.item()) or real(self, batch))
    cli(
        f"{TRAIN} --methods base --epochs 4 --set", "lr={peak: 0.3, warmup: 0.5, decay: cosine}"
    )  # a quarter of the run
    assert rates == pytest.approx([0.1, 0.2, 0.3, *(0.15 * (1 + math.cos(math.pi * i / 9)) for i in range(9))])


def test_label_smoothing(cli, tiny):
    cli(f"{TRAIN} --methods base --set label_smoothing=0.9 --set augment=[] --epochs 10")
    least = -(0.325 * math.log(0.325) + 3 * 0.225 * math.log(0.225))
    assert least < stored()["base"][1].epochs[-1]["loss"] < math.log(4)


@pytest.mark.parametrize("name", OPTIMIZERS[1:])
def test_a_resumed_run_is_the_same_bit_for_bit(cli, tiny, monkeypatch, name):
    Path("mine.py").write_text(DROPPING)
    recipe = f"optimizer: {name}\nlr: {{peak: 0.01, warmup: 1}}\nlabel_smoothing: 0.1\ncoefficient: auto\n"
    recipe += "augment: [resized-crop, cutout, mixup, cutmix]\ntrain_fraction: 0.9\nlabel_noise: 0.2\nimage_size: 6\n"
    tiny.write_text(tiny.read_text() + recipe)
    command = f"{TRAIN} --plugin mine.py --set model=dropping --set epochs=3 --methods eadk --data-dir data --out"
    cli(command, "whole")
    save = checkpoint.Checkpoints.after_epoch
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoints, "after_epoch", lambda *arguments: (save(*arguments), 1 / 0))
        cli(command, "parts", status=1)
    monkeypatch.setattr(run, "balanced_coefficients", pytest.fail)
    assert "resuming after epoch 1" in cli(command, "parts").err
    whole, parts = (weights_of(stored(out)["eadk"][0]) for out in ("whole", "parts"))
    torch.testing.assert_close(whole, parts, rtol=0, atol=0)


def test_auto_is_stored_and_shown_and_its_number_repeats_the_run(cli, tiny):
    row = cli(f"{TRAIN} --set methods=mma --out auto").rows[0]
    folder, found = stored("auto")["mma"]
    assert {epoch["coefficient"] for epoch in found.epochs} == {found.auto_coefficient} == {row["coefficient"]}
    assert f"auto {row['coefficient']:.3g}" in cli("compare auto").out
    cli(f"{TRAIN} --set methods=mma --set coefficient={row['coefficient']} --out fixed")
    torch.testing.assert_close(weights_of(folder), weights_of(stored("fixed")["mma"][0]), rtol=0, atol=0)


def test_auto_gives_the_strength_s_share_of_the_loss_s_gradient(tiny, tmp_path):
    _, job = grid.plan(load(str(tiny), ["methods.eadk.strength=0.5"]), tmp_path, tmp_path, [], ["fp32"], False)
    prepared = set_up(job, torch.device("cpu"))
    coefficient, step = run._auto_coefficient(prepared, job.settings), prepared.stepper.step
    terms = step.loss(run._batches(prepared, job.settings, 0)[0]), coefficient * step.regularizer()
    gradients = (torch.autograd.grad(term, step.regularizer.parameters()) for term in terms)
    loss, penalty = (torch.cat([each.flatten() for each in some]).norm() for some in gradients)
    assert penalty / loss == pytest.approx(0.5, rel=5e-3)


def test_auto_waits_for_a_branch_that_starts_at_zero(cli, tiny, monkeypatch):
    @kernbench.register_model("late")
    def late(channels, classes):
        model = resnets.build("resnet8", channels, classes)
        torch.nn.init.zeros_(model.fc.weight)
        return model

    updates, real = [], Step.update
    monkeypatch.setattr(Step, "update", lambda self: updates.append(self.rates.coefficient) or real(self))
    row = cli(f"{TRAIN} --set model=late --set methods=mma").rows[0]
    assert updates[0] == 0 and 0 < row["coefficient"] < math.inf


def test_auto_never_divides_by_nothing(cli, tiny):
    kernbench.register("flat")(lambda weight: 0 * weight.sum())
    assert "has nothing to go by" in cli(f"{TRAIN} --set methods=flat --set batch_size=4", status=1).err
