"""Each Triton program against the portable route: on a GPU if there is one, and else under Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch

from kernbench.checks.agreement import close_pair, engine_errors, value_and_gradient
from kernbench.regularizers.backends.choice import forced
from kernbench.regularizers.backends.portable import Edges, Portable
from tests.helpers import ON_DEVICE, weight

Triton = pytest.importorskip("kernbench.regularizers.backends.cuda", reason="needs Triton").Triton
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy, on NaN and on 1/0
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
KINDS = ["random", "tied", "duplicate", "nan"]


def rows(kind, batch, count, width):
    matrix = weight(batch * count, width).view(batch, count, width)
    if kind == "tied":
        matrix = (2 * width**0.5 * matrix).round().clamp(-1, 1)
    if kind == "duplicate":
        matrix[:, 1::3], matrix[:, 2::3], matrix[:, -1] = matrix[:, :1], -matrix[:, :1], 0
    if kind == "nan":
        matrix[0, count // 2, 0] = torch.nan
    return matrix.to(DEVICE)


def same(work, **tolerances):
    torch.testing.assert_close(work(Triton()), work(Portable()), equal_nan=True, **tolerances)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 32, 32), (2, 67, 45), (1, 130, 97)])
def test_products(kind, shape):
    matrix = rows(kind, *shape)
    square = matrix @ matrix.mT
    same(lambda backend: backend.gram(matrix))
    same(lambda backend: backend.gram(matrix.mT))
    same(lambda backend: backend.product(square.mT, matrix, out=torch.empty_like(matrix)))


def test_products_in_large_tiles(monkeypatch):
    monkeypatch.setattr("kernbench.regularizers.backends.programs.products._FILLS_A_CARD", 1)
    matrix = rows("random", 1, 200, 131)
    same(lambda backend: backend.product(backend.gram(matrix), matrix))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("outputs", "phases"), [(1, 1), (25, 1), (9, 4)])
def test_mix(kind, outputs, phases):
    source = rows(kind, 19, 5, 6).view(19, 5, 3, 2).permute(2, 3, 0, 1)
    weights = weight(outputs * phases, 6).to(DEVICE)

    def work(backend):
        out = source.new_empty(outputs, 19, phases, 5).transpose(1, 2)
        backend.mix(weights, source, out, 3)
        return out

    same(work)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1, 21])
def test_mix_mirrored(kind, size):
    source, weights = rows(kind, 6, size, size).view(3, 2, size, size), weight(4, 5).to(DEVICE)

    def work(backend):
        out = source.new_empty(4, 2, size, size)
        backend.mix_mirrored(weights, source, out)
        return out

    same(work)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shifts", "batch", "count", "groups"), [(1, 1, 1, 1), (1, 4, 2, 2), (3, 2, 19, 1)])
def test_cosines(kind, shifts, batch, count, groups, monkeypatch):
    monkeypatch.setattr("kernbench.regularizers.backends.programs.cosines._RUN", 16)  # so that its loops go round
    monkeypatch.setattr("kernbench.regularizers.backends.programs.cosines._COLUMNS", 16)
    matrix = rows(kind, batch, count, 37)
    matrix[1:2] *= 1e-5  # dead, if it is a group of the first layer
    squares, slopes = (
        matrix.square().sum(2),
        rows("random", shifts * batch, count, count).view(shifts, batch, count, -1),
    )
    products = torch.stack([matrix @ matrix.roll(shift, 2).mT for shift in reversed(range(shifts))])
    products, slopes = products.squeeze(0), slopes.squeeze(0)

    def forward(backend):
        stack = products.clone()
        inverse, cosecants = backend.to_cosines(stack, squares, matrix, groups * count)
        return stack, inverse, cosecants.pow(-2)

    same(forward, rtol=1e-5, atol=1e-6)
    stack, inverse = products.clone(), squares.rsqrt().nan_to_num(posinf=0)
    same(
        lambda backend: backend.from_cosines(stack.clone(), slopes.clone(), inverse, 0.3, squares), rtol=1e-4, atol=1e-4
    )


def test_a_cluster_of_close_filters_is_measured_pair_by_pair():
    w = weight(6, 20, 3, 3)
    w[1:4] = w[0] + torch.tensor([2e-3, 3e-3, 5e-3]).view(-1, 1, 1, 1) * w[1:4]
    with forced(Triton()):
        assert max(engine_errors("eadk", w.to(DEVICE))) < 1e-3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "antipodal"), [(1, False), (1, True), (7, False), (19, True)])
def test_trees(kind, count, antipodal, monkeypatch):
    monkeypatch.setattr("kernbench.regularizers.backends.programs.trees._RUN", 16)
    matrix = rows(kind, 2, count, 3 if kind == "tied" else 21)
    gram = matrix @ matrix.mT
    children, parents = Triton().spanning_tree(gram, antipodal)
    roots = children
    for _ in range(children.shape[1]):
        roots = parents.gather(1, roots)
    assert not roots.any()  # every point leads to point 0, so it is a tree, whatever the rows

    def lengths(backend):
        edges = Edges.between(*backend.spanning_tree(gram, antipodal), count, matrix.dtype)
        return backend.edge_lengths(edges, matrix, gram).sort().values[kind == "nan" :]

    same(lengths)
    edges = Edges.between(children, parents, count, matrix.dtype)
    pushes, own = weight(*children.shape).to(DEVICE), weight(2, count).to(DEVICE)
    same(lambda backend: backend.edge_lengths(edges, matrix, gram))
    same(lambda backend: backend.along_edges(edges, matrix, pushes, own))


@pytest.mark.parametrize("name", ON_DEVICE)
def test_whole_penalties(name):
    strided = weight(6, 3, 3, 3).contiguous(memory_format=torch.channels_last)
    with forced(Triton()):
        assert max(engine_errors(name, strided.to(DEVICE), stride=2, groups=2)) < 1e-4
        assert max(engine_errors(name, weight(33, 4, 3, 3).to(DEVICE))) < 1e-4
        assert max(engine_errors(name, close_pair(weight(5, 8, 3, 3).to(DEVICE), 0.1))) < 1e-3


def test_few_launches_and_every_program_compiles_for_three_cards(request):
    compiling = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "benchmarks.launches", "--most", "150", "--compile"]
    done = subprocess.run(command, cwd=request.config.rootpath, env=compiling, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("launches") == len(ON_DEVICE) and done.stdout.count("variants") == 3 * 7


@pytest.mark.parametrize("name", ["eadk", "mma"])
def test_tiny_weights_stay_finite(name):
    with forced(Triton()):
        found = value_and_gradient(name, weight(8, 4, 3, 3, scale=1e-20).to(DEVICE))
    assert all(each.isfinite().all() for each in found)
