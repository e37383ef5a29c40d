"""The processes that train one run together, one on each device, through torch.distributed."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil
import torch
from torch import Tensor, distributed

Value = TypeVar("Value")


class Team(NamedTuple):
    """This process's place among them. All must make the same calls in the same order, or they hang."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def agreed(self, value: Value) -> Value:
        """The leader's value."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, 0)
        return values[0]

    def summed(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def follow(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite them with the leader's."""
        if self.size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor, 0)

    def join(self, device: torch.device, rendezvous: Path) -> None:
        """All are on one machine, so their tensors travel on no network but the loopback."""
        addresses = psutil.net_if_addrs()
        loopback = next(name for name in addresses if any(each.address == "127.0.0.1" for each in addresses[name]))
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        store = distributed.FileStore(str(rendezvous), self.size)
        if device.type == "cuda":
            torch.cuda.set_device(device)
            distributed.init_process_group("nccl", store=store, world_size=self.size, rank=self.rank, device_id=device)
        else:
            distributed.init_process_group("gloo", store=store, world_size=self.size, rank=self.rank)

    def leave(self) -> None:
        """Together, once the leader is done."""
        if self.size > 1:
            distributed.barrier()
            distributed.destroy_process_group()


ALONE = Team()
