"""What is found in a network, what `auto` takes of it, and how a wrapped weight is read."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from kernbench import Regularizer, penalty
from kernbench.regularizers.engines import fast
from tests.helpers import NAMES

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")


class Conv1D(nn.Module):
    """As Hugging Face's."""

    def __init__(self, nf, nx):
        super().__init__()
        self.nf, self.weight = nf, nn.Parameter(torch.randn(nx, nf))


def covered(regularizer):
    return [layer.name for layer in regularizer.layers]


def separable():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3, groups=4), nn.Conv2d(4, 6, 1), nn.Linear(6, 2))


@pytest.mark.parametrize("sizes", [{}, {"kdim": 3, "vdim": 5}])
def test_attention_is_four_linear_layers(sizes):
    attention = nn.MultiheadAttention(4, 2, add_bias_kv=True, **sizes)
    regularizer = Regularizer(nn.ModuleDict({"a": attention}), "so", layers="linear")
    assert covered(regularizer) == ["a.q", "a.k", "a.v", "a.out_proj"]
    assert list(regularizer.skipped) == ["a.bias_k", "a.bias_v"]
    parameters = [p for p in attention.parameters() if p.ndim == 2]
    assert list(map(id, regularizer.parameters())) == list(map(id, parameters))
    value, expected = regularizer(), sum(penalty("so", part) for p in parameters for part in p.split(4))
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(torch.autograd.grad(v, parameters) for v in (value, expected)))
    assert torch.equal(Regularizer(attention, "so", layers="k").weights()[0], regularizer.weights()[1])


def test_conv1d_is_a_transposed_linear_layer():
    layer = Conv1D(3, 5)
    value, expected = Regularizer(layer, "eadk", layers="linear")(), penalty("eadk", layer.weight.T.contiguous())
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(torch.autograd.grad(v, layer.weight) for v in (value, expected)))


def test_every_other_matrix_is_listed():
    model = nn.ModuleDict({"words": nn.Embedding(5, 4), "out": nn.Linear(4, 5), "rnn": nn.RNN(4, 4)})
    model["mix"], model["whole"] = nn.Linear(4, 4), nn.Linear(4, 4)
    model["whole"].weight = nn.Parameter(torch.ones(4, 4, dtype=torch.int8), requires_grad=False)
    model["mix"].adapter, model["out"].weight = nn.Parameter(torch.ones(4, 2)), model["words"].weight
    other = "no convolution's or linear layer's weight"
    expected = dict.fromkeys(["rnn.weight_ih_l0", "rnn.weight_hh_l0", "mix.adapter"], other)
    expected["whole"] = "its weight is not floating-point"
    assert Regularizer(model, "so", layers="linear").skipped == expected | {"words": "shares its weight with out"}
    tied = {"words": "an embedding", "out": "the network's output layer"}
    assert Regularizer(model, "so", layers="auto").skipped == expected | tied | {"whole": tied["out"]}


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), *(nn.Linear(4, 4) for _ in range(3))), "1"),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), *(nn.Linear(4, 4) for _ in range(4))), "1234"),
        (separable, "12"),
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)), "01"),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Linear(4, 2)), "01"),
        (lambda: nn.Linear(4, 2), [""]),
        (lambda: nn.Sequential(*(nn.ModuleDict({"fc": nn.Linear(4, 4)}) for _ in range(2))), ["0.fc", "1.fc"]),
        (lambda: nn.ModuleDict({name: nn.Linear(4, 4) for name in ("body", "head", "head_dist")}), ["body"]),
    ],
)
def test_auto(make, names):
    assert covered(Regularizer(make(), "so", layers="auto")) == list(names)
    assert covered(Regularizer(make(), "so", layers=["auto"])) == list(names)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("name", NAMES)
def test_a_depthwise_layer_is_skipped_just_where_it_would_get_no_gradient(name, stride, normalize):
    torch.manual_seed(0)
    model = separable().double()
    model[1].stride = stride, stride
    value = penalty(name, model[1].weight, stride, groups=4, normalize=normalize, engine="reference")
    moves = torch.autograd.grad(value, model[1].weight)[0].abs().max() > 1e-9
    regularizer = Regularizer(model, name, layers="auto", normalize=normalize)
    if name in ("mc", "srip") and normalize:  # these follow the sign of a rounding error
        moves = value > 1e-9
    assert covered(regularizer) == (["1", "2"] if moves else ["2"])
    if not moves:
        assert "each group has one filter" in regularizer.skipped["1"]
        with pytest.raises(ValueError, match=r"one filter.*pointwise"):
            Regularizer(model, name, normalize=normalize)


def pruned(module, name="weight"):
    return prune.l1_unstructured(module, name, 0.3)


WRAPPERS = {
    "spectral hook": nn.utils.spectral_norm,
    "weight hook": nn.utils.weight_norm,
    "pruned": pruned,
    "pruned twice": lambda module: pruned(pruned(module)),
    "pruned weight hook": lambda module: pruned(nn.utils.weight_norm(module), "weight_v"),
    "spectral": parametrizations.spectral_norm,
    "weight": parametrizations.weight_norm,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("wrapped_first", [True, False])
def test_a_wrapped_weight_is_current_before_the_forward_pass(wrapper, wrapped_first):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(4, 6, 3), torch.randn(2, 4, 5, 5)
    regularizer = Regularizer(conv, "so", layers="*")
    WRAPPERS[wrapper](conv)
    if wrapped_first:
        regularizer = Regularizer(conv, "so", layers="*")
    optimizer = torch.optim.SGD(conv.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        (regularizer() + conv(x).square().mean()).backward()
        optimizer.step()
    value, parameters = regularizer(), regularizer.parameters()
    assert set(parameters) == set(conv.parameters()) - {conv.bias} and not regularizer.skipped
    for _ in range(2):  # a hook on another hook's part lags by one pass
        conv.eval()(x)
    expected = penalty("so", conv.weight)
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(torch.autograd.grad(v, parameters) for v in (value, expected)))


def test_a_fresh_spectral_hook_gives_the_weight_of_the_first_forward_pass():
    torch.manual_seed(0)
    linear = nn.utils.spectral_norm(nn.Linear(30, 20))
    (weight,) = Regularizer(linear, "so", layers="*").weights()
    linear(torch.ones(30))
    torch.testing.assert_close(weight, linear.weight)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_making_printing_and_calling_change_nothing(wrapper):
    conv = WRAPPERS[wrapper](nn.Conv2d(4, 6, 3))
    before, random = copy.deepcopy(conv.state_dict()), torch.get_rng_state()
    regularizer = Regularizer(conv, "srip", layers="*")
    repr(regularizer), regularizer().backward(), regularizer.by_layer()
    torch.testing.assert_close(conv.state_dict(), before, rtol=0, atol=0)
    assert all(module.training for module in conv.modules()) and torch.equal(torch.get_rng_state(), random)


def test_a_weight_set_by_an_unknown_hook_is_refused():
    linear = nn.Linear(3, 3)
    linear.raw = linear._parameters.pop("weight")
    linear.weight = 2 * linear.raw
    with pytest.raises(ValueError, match="may be stale"):
        Regularizer(linear, "so", layers="*")


@pytest.mark.parametrize("name", ["so", "srip"])
def test_it_follows_freezing_and_unfreezing(name, caplog):
    model = separable().requires_grad_(False)
    regularizer = Regularizer(model, name, layers="*")
    assert "frozen" in caplog.text and regularizer() == 0 and regularizer.by_layer() == {}
    for trained in ("2", "02", "0"):
        for key, module in model.named_children():
            module.requires_grad_(key in trained)
        regularizer.generator.manual_seed(0)
        assert regularizer() == Regularizer(model, name, layers=list(trained))()
        assert regularizer.skipped == {key: "frozen" for key in "0123" if key not in trained}


@pytest.mark.parametrize("name", NAMES)
def test_the_values_by_layer_add_up_to_the_next_call(name):
    regularizer = Regularizer(separable(), name, layers="*")
    values = regularizer.by_layer()
    assert list(values) == covered(regularizer) and not any(value.requires_grad for value in values.values())
    torch.testing.assert_close(sum(values.values()), regularizer().detach())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: Regularizer(model, "so", layers=[model[1]]), "not Conv2d"),
        (lambda model: Regularizer(model, "so", layers=model[1]), "not Conv2d"),
        (lambda model: Regularizer(model, "so", layers=model), "not Sequential"),
        (lambda model: Regularizer(model, "so", layers=nn.Conv2d), "not the class Conv2d"),
        (lambda model: Regularizer(model, "so", layers=model.parameters()), "not Parameter"),
        (lambda model: Regularizer(model, "so", layers=None), "not NoneType"),
        (lambda model: Regularizer(model, "so", layers=[1]), "not int"),
        (lambda model: Regularizer("so", model), "model comes first"),
        (lambda model: Regularizer(model.parameters(), "so"), "must be a torch.nn.Module"),
        (lambda model: Regularizer(model, None), "by its name"),
        (lambda model: Regularizer(model, "so", seed="0"), "seed must be"),
        (lambda model: Regularizer(model, "so", normalize="no"), "True or False"),
        (lambda model: Regularizer(model, "so").gradients_at([], None), "0 weights"),
        (lambda model: penalty(model[1].weight, "so"), "name comes first"),
        (lambda model: penalty("so", model[1]), "floating-point tensor"),
        (lambda model: penalty("srip", model[1].weight, generator=3), "torch.Generator"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=words):
        call(separable())


def test_like_layers_are_batched_only_as_far_as_memory_allows(monkeypatch):
    regularizer = Regularizer(nn.Sequential(*(nn.Linear(9, 9) for _ in range(5))), "srip", layers="*")
    weights, noise = regularizer.weights(), regularizer.draw()
    together, sizes, batch = regularizer.gradients_at(weights, noise), [], fast._batch
    monkeypatch.setattr(fast, "_MOST_ENTRIES", 2 * 81)
    monkeypatch.setattr(fast, "_batch", lambda task, some, *more: sizes.append(len(some)) or batch(task, some, *more))
    torch.testing.assert_close(regularizer.gradients_at(weights, noise), together)
    assert sizes == [2, 2, 1]
