import json
import math
import shlex
from pathlib import Path

import pytest
import torch

import kernbench
from kernbench.launch import grid, runner
from kernbench.launch.tuning.scales import own_scales
from kernbench.launch.tuning.search import Outcome, Search, opening_count, spanning
from kernbench.runs import store
from kernbench.runs.record import Record
from kernbench.suite.expansion import load
from kernbench.training import evaluation
from kernbench.training.preparation import set_up
from tests.helpers import record


def searched(score, trials=7):
    search = Search(spanning(0.01, 100, opening_count(trials)))
    while len(search.outcomes) < trials:
        for scale in search.next_scales():
            assert scale not in search.outcomes
            top1 = score(math.log10(scale))
            search.outcomes[scale] = Outcome([], 0, 1) if top1 is None else Outcome([top1], 1, 0)
    return search


@pytest.mark.parametrize(
    ("score", "best", "on_edge"),
    [
        (lambda x: 50 - abs(x - 0.45), 3.16, False),
        (lambda x: 50 - abs(x - 3), 1000, False),
        (lambda x: 50 - abs(x + 3), 0.001, False),
        (lambda x: 50 + x, 10_000, True),
        (lambda x: 50, 1, False),
        (lambda x: 50 - abs(x + 3) if x < -2.5 else None, 0.001, False),
        (lambda x: None, None, False),
    ],
)
def test_the_range_grows_at_an_edge_and_narrows_elsewhere(score, best, on_edge):
    search = searched(score)
    assert (search.best, search.on_edge, len(search.outcomes)) == (best, on_edge, 7)


@pytest.mark.parametrize("trials", [2, 3, 4, 100])
def test_any_number_of_trials(trials):
    assert len(searched(lambda x: 50 - abs(x), trials).outcomes) == trials


@pytest.fixture
def planted(monkeypatch):
    """In place of training: the best rate is 0.316, the best weight decay 5e-5, and the best coefficient 0.02."""
    trained = []

    def train(job, device, advance, team):
        settings, done = job.settings, Record.pending(job)
        aims = [(settings.lr, 0.316), (settings.weight_decay, 5e-5), (settings.coefficient, 0.02)]
        top1 = 90 - sum(abs(math.log10(max(got.values()) / aim)) for got, aim in aims if max(got.values()))
        fake = record(top1=top1 + settings.seed)
        done.state, done.environments, done.epochs = "finished", fake.environments, fake.epochs[-1:] * settings.epochs
        trained.append(job)
        store.save(job.folder, done)

    monkeypatch.setattr(runner, "train", train)
    monkeypatch.setattr("kernbench.launch.tuning.rounds.own_scales", lambda job, each: [2e-5] * len(each))
    return trained


def test_one_recipe_then_equal_trials_and_compare_finds_the_chosen_base(cli, tiny, planted):
    command = "tune tiny.yaml --format json --set seeds=[0,1] --set methods.so.weight_decay=1 --plot trials.png"
    tiny.write_text(tiny.read_text() + "  so:\n  base-wd: {method: base, weight_decay: 1e-3}\n")
    forecast = cli(f"{command} --dry-run").rows
    assert not planted and not Path("runs").exists()
    result = cli(command)
    chosen = {(row["method"], row["setting"]): row for row in result.rows if row["best"]}
    assert [row["value"] for row in chosen.values()] == pytest.approx([0.316, 5e-5, 0.02, 0.02])
    assert list(chosen) == [("base", "lr"), ("base", "weight_decay"), ("eadk", "coefficient"), ("so", "coefficient")]
    assert len(result.rows) == 4 * 7 and len(planted) == len(forecast) == 2 * (4 * 7 - 1)
    assert chosen["so", "coefficient"]["validation_top1_std"] == pytest.approx(0.5**0.5)
    assert "base-wd is left out" in result.err and Path("trials.png").exists()
    assert {job.settings.validation for job in planted} == {0.1}

    tuned = load(json.loads(result.out)["suite"]).variants
    assert {(max(v.settings["lr"].values()), v.settings["weight_decay"][0]) for v in tuned} == {(0.316, 5e-5)}
    assert tuned[1].settings["coefficient"] == {0: 0.02, 1: 1e-7} and tuned[1].settings["validation"] == 0
    baselines = {row["baseline"] for row in cli("compare runs --format json").rows if row["method"] != "base"}
    assert baselines == {"base lr={0:0.316,1:0.0632} weight_decay=5e-05"}
    assert f"eadk, so: Δ is from {baselines.pop()}." in cli("compare runs").out
    assert cli(command).rows == result.rows and len(planted) == len(forecast)  # nothing is trained twice
    assert "tuned-2.yaml" in cli("tune tiny.yaml --methods eadk").out


@pytest.mark.parametrize(
    ("suite", "length"),
    [
        ("extends: cifar100\ndataset: toy.npz\nmodel: resnet8\nseeds: 0\nonly: [base, eadk]", 8),
        ("extends: cifar100\ndataset: toy.npz\nmodel: resnet8\nseeds: 0\nonly: [base, eadk]", 3),
        ("{dataset: toy.npz, model: resnet8, epochs: 8, methods: [base, eadk]}", 8),
        ("{dataset: toy.npz, model: resnet8, epochs: 7, lr: {0: 1, 3: 0.1}, methods: [eadk]}", 2),
    ],
)
def test_a_short_tuning_keeps_the_suite_s_schedules(cli, tiny, planted, suite, length):
    tiny.write_text(suite)
    cli(f"tune tiny.yaml --trials 2 --epochs {length} --out out")
    tuned, original = (load(name, epochs=200).variants[-1].settings for name in ("out/tuned.yaml", "tiny.yaml"))
    assert [list(tuned[name]) for name in ("lr", "coefficient")] == [list(original[n]) for n in ("lr", "coefficient")]
    assert list(tuned["coefficient"]) == [0, 20, 50, 70, 120]


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("so: {batch_size: 10}", "one recipe for all"),
        ("so: {epochs: 3}", "one recipe for all"),
        ("so: {sweep: {coefficient: [1, 2]}}", "tune searches itself"),
        ("os:", "unknown method"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_training(cli, tiny, addition, message):
    tiny.write_text(f"{tiny.read_text()}  {addition}\n")
    assert message in cli("tune tiny.yaml", status=2).err and not Path("runs").exists()


def test_for_real_without_the_test_set_and_the_printed_command_runs(cli, tiny, monkeypatch):
    Path("my plugin.py").write_text(
        "import kernbench\nkernbench.register('mine')(lambda weight: weight.square().sum())"
    )
    sizes, real = set(), evaluation.accuracy
    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "accuracy", lambda step, images, n: sizes.add(len(images)) or real(step, images, n))
        command = "tune tiny.yaml --set methods=mine --keep-recipe --trials 2 --range 1,1e12 --validation 0.25"
        result = cli(f"{command} --format json --plugin", "my plugin.py")
    assert sizes == {12}  # a quarter of the 48 training images; the test set has 16
    assert [(row["best"], row["diverged"]) for row in result.rows] == [(True, 0), (False, 1)]
    words = shlex.split(json.loads(result.out)["notes"][-1].partition("kernbench ")[2])
    assert cli("", *words, "--format", "json").rows[0]["strength"] == result.rows[0]["value"]


def test_a_method_s_own_scale_follows_its_size(cli, tiny):
    for name, size in (("one", 1), ("huge", 1e6)):
        kernbench.register(name)(lambda weight, size=size: size * weight.square().sum())
    kernbench.register("flat")(lambda weight: 0 * weight.sum())
    tiny.write_text(tiny.read_text() + "coefficient: 1e-3\n")
    rows = cli("tune tiny.yaml --set methods=[one,huge,flat] --keep-recipe --trials 5 --dry-run --format json").rows
    middle = [sorted(float(row["variant"][12:]) for row in rows if row["method"] == m)[2] for m in ("one", "huge")]
    assert middle[0] == pytest.approx(1e6 * middle[1], rel=0.01)
    assert "coefficient=0.001" in [row["variant"] for row in rows if row["method"] == "flat"]


def test_the_own_scale_gives_a_tenth_of_the_loss_s_gradient(tiny, tmp_path):
    plain, eadk = grid.plan(load(str(tiny)), tmp_path, tmp_path, [], ["fp32"], download=False)
    (coefficient,) = own_scales(plain, [eadk.settings])
    stepper, images, *_ = set_up(eadk, torch.device("cpu"))
    x, y = images.take(images.epoch(20, torch.Generator().manual_seed(0))[0])
    step = stepper.step
    weights = step.regularizer.parameters()
    terms = torch.nn.functional.cross_entropy(step.model(x), y), coefficient * step.regularizer()
    loss, penalty = (torch.cat([g.flatten() for g in torch.autograd.grad(term, weights)]).norm() for term in terms)
    assert penalty / loss == pytest.approx(0.1, rel=1e-4)
