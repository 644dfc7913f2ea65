"""Dividing a long job into batches."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.errors import require_count
from stylegan_fast.models.generator import Generator

# (values in a batch's largest activation, images): on a GPU, batches of 32 at 1024 px and 128 at 256 px.
_GPU_BATCH_LIMITS, _CPU_BATCH_LIMITS = (2**29, 1024), (2**23, 64)

T = TypeVar("T")


def choose_batch_size(G: Generator, wanted: int | None = None, downstream: int = 0) -> int:
    """`downstream` is the size of the largest activation that an image then has in another network."""
    if wanted is not None:
        return require_count("the batch size", wanted)
    return largest_batch(G.device, max(G.config.largest_activation, downstream))


def largest_batch(device: torch.device, activation: int) -> int:
    """For images whose largest activation has that many values."""
    values, images = _CPU_BATCH_LIMITS if device.type == "cpu" else _GPU_BATCH_LIMITS
    return max(1, min(images, values // max(1, activation)))


def power_of_two_within(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def to_device(batch: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not make the host wait for the work that is queued there."""
    values = torch.from_numpy(batch if batch.flags.writeable else batch.copy())
    return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values.to(device)


def one_or_several(given: Any) -> list[Any]:
    """A string is one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while some := list(itertools.islice(remaining, size)):
        yield some


def one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yields each item only once the next has been made."""
    held: list[T] = []
    for item in items:
        held.append(item)
        if len(held) > 1:
            yield held.pop(0)
    yield from held
