"""Each rival against its paper's formula, and its defining property."""

import math

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import kernbench
from kernbench.errors import InputError
from kernbench.regularizers.treatment import Choice, Treatment
from tests.helpers import RIVALS, weight


class Conv1D(nn.Module):
    """As Hugging Face's, whose filters are columns."""

    def __init__(self):
        super().__init__()
        self.nf, self.weight = 5, nn.Parameter(torch.randn(12, 5))


# A module, and its weight as (groups, M, D).
LAYERS = {
    "wide": (lambda: nn.Conv2d(4, 8, 3), lambda module: module.weight.reshape(1, 8, 36)),
    "tall": (lambda: nn.Conv2d(6, 20, 1), lambda module: module.weight.reshape(1, 20, 6)),
    "grouped": (lambda: nn.Conv2d(4, 8, 3, groups=2), lambda module: module.weight.reshape(2, 4, 18)),
    "depthwise": (lambda: nn.Conv1d(4, 4, 5, groups=4), lambda module: module.weight.reshape(4, 1, 5)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3), lambda module: module.weight.reshape(1, 4, 54)),
    "linear": (lambda: nn.Linear(12, 5), lambda module: module.weight[None]),
    "attention": (lambda: nn.MultiheadAttention(6, 2), lambda module: module.in_proj_weight.reshape(3, 6, 6)),
    "columns": (Conv1D, lambda module: module.weight.T[None]),
}


def treated(method, kind, dtype=torch.float64, **options):
    """The treatment, the matrices before it, and a function that reads them now."""
    make, read = LAYERS[kind]
    torch.manual_seed(0)
    module = make().to(dtype)
    before = read(module).detach().clone()
    return Treatment(module, Choice(method, layers=["*"], options=options)), before, lambda: read(module)


def polar(k):
    left, _, right = torch.linalg.svd(k, full_matrices=False)
    return left @ right


@pytest.mark.parametrize("kind", LAYERS)
def test_an_orthogonal_start_is_the_nearest_to_the_random_one(kind):
    _, before, now = treated("orthogonal-init", kind, gain=2)
    values = torch.linalg.svdvals(now())
    torch.testing.assert_close(values, torch.full_like(values, 2))
    torch.testing.assert_close(now(), 2 * polar(before))


@pytest.mark.parametrize("kind", LAYERS)
def test_svb_clamps_singular_values_and_keeps_singular_vectors(kind):
    treatment, before, now = treated("svb", kind, epsilon=0.25)
    torch.testing.assert_close(now(), polar(before))
    left, values, right = torch.linalg.svd(before, full_matrices=False)
    spread = torch.linspace(3, 0.1, values.numel(), dtype=values.dtype).view(values.shape).unsqueeze(1)
    now().detach().copy_(left * spread @ right)
    treatment.before_epoch()
    torch.testing.assert_close(now(), left * spread.clamp(0.8, 1.25) @ right)


@pytest.mark.parametrize("kind", ["wide", "tall", "linear", "columns"])
def test_spectral_norm_divides_by_the_largest_singular_value(kind):
    _, before, now = treated("spectral-norm", kind)
    for _ in range(500):  # each reading in training takes a round
        now()
    torch.testing.assert_close(now(), before / torch.linalg.matrix_norm(before, 2))


@pytest.mark.parametrize("kind", LAYERS)
def test_standardised_filters_have_mean_0_and_variance_1(kind):
    _, before, now = treated("weight-standardization", kind)
    variance, mean = torch.var_mean(before, 2, correction=0, keepdim=True)
    torch.testing.assert_close(now(), (before - mean) / variance.sqrt())


def published_oni(k, rounds):
    """Huang et al.'s algorithm with centring and the compact bound, on the smaller side."""
    z = k - k.mean(2, keepdim=True)
    tall = z.shape[1] > z.shape[2]
    z = z.mT if tall else z
    b = identity = torch.eye(z.shape[1], dtype=z.dtype)
    s = z @ z.mT + 1e-5 * identity
    size = s.square().sum((1, 2), keepdim=True).sqrt()
    for _ in range(rounds):
        b = 1.5 * b - 0.5 * b @ b @ b @ (s / size)
    w = b @ z / size.sqrt()
    return 1.414 * (w.mT if tall else w)


@pytest.mark.parametrize("rounds", [1, 5])
@pytest.mark.parametrize("kind", LAYERS)
def test_oni_is_the_published_iteration(kind, rounds):
    _, before, now = treated("oni", kind, rounds=rounds)
    torch.testing.assert_close(now(), published_oni(before, rounds))


def test_oni_has_the_published_gradient():
    module, slopes = nn.Conv2d(4, 8, 3).double(), weight(8, 4, 3, 3, dtype=torch.float64)
    raw = module.weight
    Treatment(module, Choice("oni", layers=["*"]))
    ours, theirs = module.weight, published_oni(raw.view(1, 8, 36), 5).view_as(raw)
    torch.testing.assert_close(*(torch.autograd.grad(each, raw, slopes) for each in (ours, theirs)))


@pytest.mark.parametrize("rounds", [15, 100])
def test_oni_converges_to_orthonormal_filters_and_stays_there(rounds):
    k = treated("oni", "wide", torch.float32, rounds=rounds, scale=1)[2]()[0]
    torch.testing.assert_close(k @ k.T, torch.eye(8), atol=1e-4, rtol=0)  # the ridge of 1e-5, over eigenvalues of 0.1


def test_orthoreg_has_its_authors_gradient_across_each_filter():
    k = nn.functional.normalize(weight(6, 5, dtype=torch.float64)).requires_grad_()
    (gradient,) = torch.autograd.grad(kernbench.penalty("orthoreg", k), k)
    powers = (10 * k @ k.T).exp()
    push = (10 * powers / (powers + math.exp(10))).fill_diagonal_(0) @ k
    torch.testing.assert_close(gradient, 2 * (push - (push * k).sum(1, keepdim=True) * k))


def test_orthoreg_ignores_opposite_filters_and_not_equal_ones():
    w = weight(1, 9, dtype=torch.float64)
    assert kernbench.penalty("orthoreg", torch.cat([w, -w])) < 1e-8
    assert kernbench.penalty("orthoreg", torch.cat([w, w])).item() == pytest.approx(2 * math.log(2))


@pytest.mark.parametrize("method", RIVALS)
def test_finishing_leaves_a_plain_network_that_computes_the_same(method):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3)), torch.randn(2, 3, 7, 7)
    keys, treatment = set(model.state_dict()), Treatment(model, Choice(method))
    expected = model.eval()(x)
    model.train()
    treatment.finish()
    assert set(model.state_dict()) == keys and type(model[1]) is nn.Conv2d and torch.equal(model(x), expected)


@pytest.mark.parametrize("method", RIVALS)
def test_dead_and_equal_filters_stay_finite_under_autocast(method):
    module = nn.Conv2d(4, 4, 3)
    module.weight.data[0], module.weight.data[1] = 0, module.weight.data[2]
    Treatment(module, Choice(method, layers=["*"])).before_epoch()
    with torch.autocast("cpu", torch.bfloat16):
        module(torch.randn(2, 4, 5, 5)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_svb_leaves_diverged_weights_alone():
    treatment, _, now = treated("svb", "wide")
    now().detach()[0, 0, 0] = math.nan
    treatment.before_epoch()
    assert now().isnan().sum() == 1


def tied():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    return model


def zero_last():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    nn.init.zeros_(model[1].weight)
    return model


@pytest.mark.parametrize(
    ("method", "make", "layers", "message"),
    [
        ("oni", lambda: nn.Sequential(nn.Linear(4, 1), nn.Linear(1, 4)), "*", "oni cannot cover 1: .* single numbers"),
        ("spectral-norm", zero_last, "*", "cannot cover 1: its weight is all zeros"),
        ("svb", lambda: nn.Sequential(nn.Linear(4, 4), weight_norm(nn.Linear(4, 4))), "*", "parametrised already"),
        ("svb", lambda: nn.Linear(4, 4).requires_grad_(False), "*", "is frozen"),
        ("weight-standardization", tied, "*", "0 shares its weight"),
        ("oni", lambda: nn.MultiheadAttention(4, 2), "q", "Select q, k and v together"),
    ],
)
def test_a_layer_that_a_rival_would_spoil_is_refused_and_nothing_changes(method, make, layers, message):
    model = make()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises(InputError, match=message):
        Treatment(model, Choice(method, layers=[layers]))
    torch.testing.assert_close(dict(model.state_dict()), before, atol=0, rtol=0)
