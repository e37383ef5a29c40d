"""One of two processes, for test_distributed.py. It prints the name of each case that passes."""

import copy
import gc
import sys

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import kernbench
from kernbench import Regularizer, measure
from tests.helpers import NAMES


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.conv, self.spare = nn.Conv2d(3, 7, 3), nn.Conv2d(7, 4, 3), nn.Conv2d(4, 5, 3)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        x = self.conv(self.stem(x)).flatten(2).mT
        return {"features": self.attention(x, x, x)[0]}


def same_gradients(shared, name="eadk", early=False, owner=None, layers="*"):
    """As one process with the whole batch gets, over two steps."""
    alone, x = Network(), torch.randn(4, 3, 7, 7)
    for model, batch, of in (alone, x, alone), (shared, x.chunk(2)[RANK], owner or shared):
        regularizer = Regularizer(of, name, layers=layers)
        for _ in range(2):
            value = regularizer() if early else 0
            loss = model(batch)["features"].square().mean()
            (loss + (value if early else regularizer())).backward()
    for a, b in zip(alone.parameters(), shared.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad.full_tensor() if hasattr(b.grad, "full_tensor") else b.grad)


def searching(model):
    return DistributedDataParallel(model, find_unused_parameters=True)


def sharded():
    model, mesh = Network(), init_device_mesh("cpu", (2,))
    fully_shard(model.conv, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def plain():
    for name in NAMES:
        model = Network()
        model.spare.requires_grad_(False)
        alone = copy.deepcopy(model)
        shared, x = DistributedDataParallel(model), torch.randn(4, 3, 7, 7)
        for each, batch in (alone, x), (shared, x.chunk(2)[RANK]):
            regularizer = Regularizer(each, name)
            assert each is alone or not model._forward_hooks
            (each(batch)["features"].square().mean() + regularizer()).backward()
        torch.testing.assert_close(alone.conv.weight.grad, model.conv.weight.grad)


def unused():
    for early in False, True:
        same_gradients(searching(Network()), early=early)
    shared = searching(Network())
    same_gradients(shared, owner=shared.module)
    gc.collect()
    assert not shared.module._forward_hooks
    same_gradients(searching(torch.compile(Network(), backend="aot_eager")))
    same_gradients(torch.compile(searching(Network()), backend="aot_eager"))


def unused_and_not_called():
    shared = searching(Network())
    regularizer = Regularizer(shared, "so")
    for _ in range(2):
        shared(torch.randn(2, 3, 7, 7))["features"].sum().backward()
    assert len(regularizer.layers) == 2 and shared.module.spare.weight.grad is None


def fsdp():
    for name, early in ("eadk", False), ("eadk", True), ("srip", False), ("mst", True):
        same_gradients(sharded(), name, early, layers=["stem", "conv", "attention.*"])
    same_gradients(sharded(), early=True)
    same_gradients(sharded(), early=False)


def fsdp_reading():
    model, alone = sharded(), Network()
    regularizer = Regularizer(model, "so", layers="*")
    if RANK == 0:  # so printing must not wait for the others
        assert repr(regularizer) == repr(Regularizer(alone, "so", layers="*"))
    assert all(type(weight) is torch.Tensor for weight in regularizer.weights())
    assert kernbench.penalty("so", model.conv.weight) == kernbench.penalty("so", alone.conv.weight)
    assert measure(model) == measure(alone) == measure(searching(alone))


if __name__ == "__main__":
    RANK = int(sys.argv[1])
    torch.distributed.init_process_group("gloo", init_method=sys.argv[2], rank=RANK, world_size=2)
    for case in unused, unused_and_not_called, fsdp, fsdp_reading, plain:
        case()
        print(case.__name__)
    torch.distributed.destroy_process_group()
