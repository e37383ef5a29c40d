"""All that `kernbench check` proves."""

from collections.abc import Sequence

import torch

from kernbench.checks import methods, routes, trees
from kernbench.checks.row import Checked
from kernbench.data import shapes
from kernbench.data.synthetic import random_weight
from kernbench.hardware import memory
from kernbench.regularizers.methods.registry import find_penalty


def check_all(names: list[str], sizes: Sequence[shapes.Shape], stride: int, device: torch.device) -> list[Checked]:
    for shape in sizes:
        memory.require(8 * shapes.least_bytes(shape), device, f"the shape {shapes.label(shape)}")
    rows: list[Checked] = []
    with memory.capped(device):
        cases = {shapes.label(shape): random_weight(shape, device) for shape in sizes}
        for name in names:
            for label, weight in cases.items():
                rows += methods.check_method(name, weight, stride, label)
            rows += methods.check_degenerate(name, random_weight((6, 4, 3, 3), device))
        fast = [name for name in names if find_penalty(name)[1].head]
        rows += [methods.check_close_pair(name, random_weight((40, 36, 3, 3), device)) for name in fast]
        if fast:
            rows += routes.check_routes(device)
        for label, weight in cases.items():
            rows += methods.check_identities(names, weight, label)
        if {"ph0", "mst"} & set(names):
            for label, weight in (cases | {"ties and duplicates": trees.tied_points(device)}).items():
                rows += [trees.check_bars(weight, label), *trees.check_trees(weight, label)]
    return rows
