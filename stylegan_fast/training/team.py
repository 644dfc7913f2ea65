"""What the ranks of a training run exchange. Gradients go over NCCL between GPUs, and all else over gloo."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_fast.ranks import Ranks


class Team(NamedTuple):
    ranks: Ranks = Ranks()
    group: Any = None  # for tensors on the training device

    def mean(self, numbers: Sequence[float]) -> list[float]:
        """Goes before each `average`: gloo notices a dead or failed rank at once, and waits for a slow one."""
        return (self.ranks.add_up(torch.tensor(numbers, dtype=torch.float64, device="cpu")) / self.ranks.size).tolist()

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, and to the same bits on every rank."""
        if self.ranks.size > 1:
            joined = torch.cat([tensor.flatten() for tensor in tensors]).div_(self.ranks.size)
            with self.ranks.talking():
                dist.all_reduce(joined, group=self.group)
            parts = joined.split([tensor.numel() for tensor in tensors])
            torch._foreach_copy_(list(tensors), [part.view(t.shape) for part, t in zip(parts, tensors, strict=True)])

    def from_first(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The first rank's tensors, which are on the CPU. Only JSON and their values travel, so none can run code."""
        if self.ranks.size == 1:
            return tensors
        forms = {name: (t.shape, str(t.dtype).removeprefix("torch.")) for name, t in tensors.items()}
        shared = {
            name: torch.empty(shape, dtype=getattr(torch, dtype), device="cpu") if self.ranks.rank else tensors[name]
            for name, (shape, dtype) in self.ranks.from_first(forms).items()
        }
        with self.ranks.talking():
            for tensor in shared.values():
                dist.broadcast(tensor, group=self.ranks.group, group_src=0)
        return shared


@contextlib.contextmanager
def team_of(ranks: Ranks, device: torch.device) -> Iterator[Team]:
    """Every rank must enter."""
    if ranks.size == 1 or device.type != "cuda":
        yield Team(ranks, ranks.group)
        return
    gpus = ranks.exchange(str(torch.cuda.get_device_properties(device).uuid))
    if len(set(gpus)) < len(gpus):  # NCCL refuses, in a way that would look like the loss of a rank
        raise InputError("two ranks share a GPU; start at most one rank for each, and leave --device at auto")
    with torch.cuda.device(device):
        group: Any = dist.new_group(backend="nccl")
        yield Team(ranks, group)
        dist.destroy_process_group(group)  # not after an error, when it would wait for the rank that died
