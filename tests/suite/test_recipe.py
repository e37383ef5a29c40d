"""The keys of a recipe, and their defaults."""

import pytest

from kernbench.errors import InputError
from kernbench.suite.expansion import load


@pytest.fixture
def settings(tmp_path):
    def read(lines="", method="eadk", entry="", **named):
        path = tmp_path / "a.yaml"
        path.write_text(f"dataset: digits\nmodel: resnet8\nepochs: 20\nmethods:\n  {method}: {entry}\n{lines}")
        return load(str(path), **named).variants[0].settings

    return read


@pytest.mark.parametrize("written", ["warmup: 2, decay: cosine", "warmup: 10%", "Warmup: 1/10, decay: Cosine"])
@pytest.mark.parametrize("epochs", [None, 3])
def test_a_curve_keeps_its_shape_at_any_length(settings, written, epochs):
    found = settings(f"lr: {{peak: 1e-3, {written}}}", epochs=epochs)
    assert (found["lr"], found["lr_warmup"], found["lr_decay"]) == ({0: 1e-3}, 0.1, "cosine")


def test_as_people_type_it(settings):
    typed = settings("train_fraction: 10%\nlabel_noise: 2.5 %\naugment: MixUp, Resized_Crop\nnormalize: yes")
    assert typed == settings("train_fraction: 0.1\nlabel_noise: 0.025\naugment: [resized-crop, mixup]\nnormalize: true")


def test_a_plain_rate_replaces_the_whole_curve(settings):
    found = settings("optimizer: adamw\nlr: {peak: 1e-3, warmup: 2}", entry="{lr: 0.01}")
    assert (found["lr"], found["lr_warmup"], found["lr_decay"]) == ({0: 0.01}, 0, "none")


@pytest.mark.parametrize(
    ("lines", "peak", "decay", "shape"),
    [
        ("optimizer: nesterov", 0.1, 5e-4, "none"),
        ("optimizer: AdamW", 1e-3, 0.05, "cosine"),
        ("pretrained: yes", 1e-2, 1e-4, "cosine"),
        ("pretrained: no", 0.1, 5e-4, "none"),
    ],
)
def test_the_default_rates_suit_the_optimiser_and_the_weights(settings, lines, peak, decay, shape):
    found = settings(lines)
    assert (found["lr"][0], found["weight_decay"], found["lr_decay"]) == (peak, {0: decay}, shape)


@pytest.mark.parametrize(
    ("method", "lines", "entry", "strength"),
    [
        ("eadk", "", "", 0),
        ("mma", "", "", 0.1),
        ("eadk", "pretrained: true", "", 0.1),
        ("eadk", "coefficient: 1e-3", "{coefficient: Auto}", 0.1),
        ("eadk", "", "{strength: 0.3}", 0.3),
        ("mma", "strength: 0.3", "{coefficient: 1e-3}", 0),
    ],
)
def test_when_the_coefficient_is_auto(settings, method, lines, entry, strength):
    assert settings(lines, method, entry)["strength"] == strength


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{lr: {peak: 1, warmpu: 2}}", "Did you mean 'warmup'"),
        ("{lr: {warmup: 2}}", "it has no peak"),
        ("{lr: {peak: -1}}", "lr.peak: it must be greater than or equal to 0"),
        ("{lr: {peak: 1, warmup: 20}}", "eadk.lr: a warm-up of 20 epochs leaves nothing of 20"),
        ("{lr: {peak: 1, warmup: 150%}}", "lr.warmup: give a number of epochs"),
        ("{lr: {peak: 1, decay: linear}}", "unknown decay 'linear'"),
        ("{optimizer: adam}", "Did you mean 'adamw'"),
        ("{coefficient: automatic}", "give a number, a schedule or auto"),
        ("{coefficient: 1e-3, strength: 0.1}", "it is for `coefficient: auto`"),
        ("{strength: 0}", "greater than 0"),
        ("{train_fraction: 120%}", "less than or equal to 1"),
        ("{label_smoothing: 1}", "less than 1"),
    ],
)
def test_wrong_input(settings, entry, message):
    with pytest.raises(InputError) as raised:
        settings(entry=entry)
    assert message in str(raised.value)
