import networkx as nx
import numpy as np
import pytest
import torch

import kernbench
from kernbench.regularizers.backends import persistence
from kernbench.regularizers.backends.boruvka import boruvka, squared_distances
from kernbench.regularizers.backends.cpu import Cpu
from tests.helpers import ENGINES, weight


def through_ripser(gram, antipodal, reach=np.inf):
    trees = [persistence.bar_ends(d.numpy(), reach) for d in squared_distances(gram, antipodal).sqrt()]
    return torch.from_numpy(np.stack(trees, 1))


ALGORITHMS = {
    "prim": Cpu().spanning_tree,
    "boruvka": lambda gram, antipodal: boruvka(squared_distances(gram, antipodal)),
    "ripser": through_ripser,
    "ripser within a guess": lambda gram, antipodal: through_ripser(gram, antipodal, 1.0),
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("antipodal", [True, False])
@pytest.mark.parametrize("count", [1, 2, 3, 8, 17, 40])
@pytest.mark.parametrize("kind", ["random", "ties and duplicates", "chain"])
def test_against_networkx(algorithm, antipodal, count, kind):
    rows = weight(3, count, 3, scale=(3 * count) ** 0.5, dtype=torch.float64)
    if kind == "ties and duplicates":
        rows = rows.round()
    if kind == "chain":  # every point hooks onto the one before it
        rows = torch.arange(count, dtype=torch.float64).square()[None, :, None]
    for k, starts, stops in zip(rows, *ALGORITHMS[algorithm](rows @ rows.mT, antipodal), strict=True):
        points = (torch.cat([k, -k]) if antipodal else k).numpy()
        complete = nx.complete_graph(len(points))
        for i, j, edge in complete.edges(data=True):
            edge["weight"] = np.linalg.norm(points[i] - points[j])
        edges = [(i, j) for i, j in zip(starts.tolist(), stops.tolist(), strict=True) if i != j]
        ours = nx.empty_graph(len(points))
        ours.add_edges_from(edges)
        assert len(edges) == len(points) - 1 and nx.is_tree(ours)
        expected = sorted(length for *_, length in nx.minimum_spanning_tree(complete).edges(data="weight"))
        assert sorted(complete.edges[edge]["weight"] for edge in edges) == pytest.approx(expected, abs=1e-9)


def test_boruvka_stays_in_range_on_a_diverged_weight():
    ends = torch.stack(boruvka(torch.full((1, 9, 9), torch.nan)))
    assert ends.min() >= 0 and ends.max() < 9


@pytest.mark.parametrize("engine", ENGINES)
def test_ph0_calls_ripser(engine, monkeypatch):
    calls, real = [], persistence.ripser
    monkeypatch.setattr(persistence, "ripser", lambda *a, **k: calls.append(k["maxdim"]) or real(*a, **k))
    kernbench.penalty("ph0", weight(5, 4), engine=engine)
    assert calls == [0]
