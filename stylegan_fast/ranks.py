"""Sharing a job among the processes that `torchrun` starts. They talk over gloo, on any device."""

import contextlib
import json
import os
from collections import deque
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

_JOIN_TIMEOUT = timedelta(minutes=5)
# After a resume one rank may have hours more to do. A dead one is noticed at once, by its closed connection.
_WAIT_TIMEOUT = timedelta(days=7)
# Were gloo's thread the last to hold a tensor, it would need the GIL, and that aborts a Python that is exiting.
_latest: deque[Any] = deque(maxlen=2)


class LostRankError(ConnectionError):
    """Another rank has died, so nothing more can be exchanged."""


class Ranks(NamedTuple):
    """This process's place among those that share a job. The default is to work alone."""

    rank: int = 0
    size: int = 1
    group: Any = None  # a gloo process group; None is the default group

    def total(self, count: int = 0) -> int:
        """Waits for every rank, and returns the sum of their counts."""
        return int(self.add_up(torch.tensor([count], device="cpu")))

    def add_up(self, values: Tensor) -> Tensor:
        """Waits for every rank, and replaces `values`, which are on the CPU, with the sum of theirs."""
        if self.size > 1:
            with self.talking():
                _latest.append(work := dist.all_reduce(values, group=self.group, async_op=True))
                work.wait()
        return values

    def exchange(self, value: Any) -> list[Any]:
        """Waits for every rank, and returns each one's value. They travel as JSON, so none can run code."""
        own = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        lengths = torch.zeros(self.size, dtype=torch.int64, device="cpu")
        lengths[self.rank] = len(own)
        everyone = torch.zeros(int(self.add_up(lengths).sum()), dtype=torch.uint8, device="cpu")
        parts = everyone.split(lengths.tolist())
        parts[self.rank].copy_(own)
        self.add_up(everyone)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def from_first(self, value: Any) -> Any:
        """Waits for every rank, and returns the first one's value as JSON's types."""
        return self.exchange(None if self.rank else value)[0]

    @contextlib.contextmanager
    def talking(self) -> Iterator[None]:
        """Around a collective call, whose failure is the loss of a rank."""
        try:
            yield
        except RuntimeError as error:
            raise LostRankError(f"rank {self.rank} lost another rank; run the command again") from error


@contextlib.contextmanager
def torchrun_ranks() -> Iterator[Ranks]:
    """Joins the other processes if `torchrun` started this one. Every rank must enter."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield Ranks()
        return
    with contextlib.ExitStack() as stack:
        if dist.is_initialized():
            group: Any = dist.new_group(backend="gloo", timeout=_JOIN_TIMEOUT)
            stack.callback(dist.destroy_process_group, group)
        else:
            dist.init_process_group("gloo", timeout=_JOIN_TIMEOUT)
            stack.callback(dist.destroy_process_group)
            group = dist.group.WORLD
        group.set_timeout(_WAIT_TIMEOUT)
        yield Ranks(dist.get_rank(), dist.get_world_size(), group)
