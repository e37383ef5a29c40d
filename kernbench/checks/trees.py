"""ripser's H₀ bars, our spanning tree and networkx's, against each other."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial.distance import pdist, squareform
from torch import Tensor

from kernbench.checks.outcome import outcome
from kernbench.checks.row import Checked
from kernbench.regularizers.backends.boruvka import boruvka, squared_distances
from kernbench.regularizers.backends.choice import backend_for
from kernbench.regularizers.backends.cpu import Cpu

MOST_FOR_NETWORKX = 128  # filters; it holds every pair as a Python object


def check_bars(weight: Tensor, shape: str) -> Checked:
    """The largest difference between a bar and its tree edge, over the longest edge. ripser is float32."""

    def error() -> float:
        from kernbench.regularizers.backends.persistence import bars

        rows = weight.flatten(1).double()
        backend, points = backend_for(rows), torch.cat([rows, -rows])
        starts, stops = (ends[0] for ends in backend.spanning_tree(backend.gram(rows[None]), antipodal=True))
        edges = (points[starts] - points[stops]).norm(dim=1).sort().values[1:].cpu().numpy()
        return _largest_difference(bars(torch.cdist(points, points).fill_diagonal_(0).cpu().numpy()), edges)

    return outcome("ripser's bars = tree edges", "ph0", shape, 1e-6, error)


def check_trees(weight: Tensor, shape: str) -> Iterator[Checked]:
    """Both algorithms, edge by edge. Ties leave the choice of edge open, so edges are matched by length."""
    import networkx as nx

    rows = weight.flatten(1)[:MOST_FOR_NETWORKX].double()
    distances = squareform(pdist(torch.cat([rows, -rows]).cpu().numpy()))
    graph = nx.complete_graph(len(distances))
    nx.set_edge_attributes(graph, {edge: distances[edge] for edge in graph.edges}, "weight")
    expected = np.sort([distances[edge] for edge in nx.minimum_spanning_edges(graph, data=False)])
    products = backend_for(rows).gram(rows[None])

    def error(starts: Tensor, stops: Tensor) -> float:
        edges = [(i, j) for i, j in zip(starts[0].tolist(), stops[0].tolist(), strict=True) if i != j]
        if len(edges) != len(expected) or not nx.is_tree(nx.Graph(edges)):
            return np.inf
        return _largest_difference(np.sort([distances[edge] for edge in edges]), expected)

    yield outcome("Prim = networkx", "mst", shape, 1e-7, lambda: error(*Cpu().spanning_tree(products.cpu(), True)))
    yield outcome("Boruvka = networkx", "mst", shape, 1e-7, lambda: error(*boruvka(squared_distances(products, True))))


def tied_points(device: torch.device) -> Tensor:
    """Points of a small lattice, so with many equal distances, and with duplicates and opposites."""
    return torch.randint(-1, 2, (40, 4), generator=torch.Generator().manual_seed(0)).float().to(device)


def _largest_difference(got: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(got - expected).max() / (expected.max() or 1))
