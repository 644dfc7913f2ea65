"""Letting one rank's work fail without leaving the others waiting for its numbers."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_fast.ranks import LostRankError, Ranks

T = TypeVar("T")


class OtherRankError(RuntimeError):
    """This rank was well, but another could not do its share."""


class _WaryRanks(Ranks):
    """Asks before each exchange whether any rank has failed, which is all that a failed rank then answers."""

    def add_up(self, values: Tensor) -> Tensor:
        self.check()
        return Ranks(*self).add_up(values)

    def check(self) -> None:
        if failed := Ranks(*self).total():
            raise OtherRankError(f"it failed on {failed} other rank{'s' * (failed > 1)}, whose output says why")


def attempt(ranks: Ranks, work: Callable[..., T], *arguments: Any) -> T | Exception:
    """`work(ranks, *arguments)`, or, on every rank, an error if it failed on any. A lost rank is raised."""
    wary = _WaryRanks(*ranks)
    try:
        result = work(wary, *arguments)
        wary.check()
    except LostRankError:
        raise
    except Exception as error:
        if not isinstance(error, OtherRankError):
            ranks.total(1)
        return error
    return result


def on_all(ranks: Ranks, work: Callable[[Ranks], T]) -> T:
    """`work(ranks)`, unless it fails on some rank. Then every rank raises, so a caller who goes on is still in step."""
    if ranks.size == 1:
        return work(ranks)
    if not isinstance(outcome := attempt(ranks, work), Exception):
        return outcome
    own = not isinstance(outcome, OtherRankError)
    causes = ranks.exchange(str(outcome) if own else None)  # `torchrun` may end a rank before it has said why
    rank = next(rank for rank, cause in enumerate(causes) if cause is not None)
    raise outcome if own else InputError(f"rank {rank}: {causes[rank]}")
