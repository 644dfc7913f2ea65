"""The paths that a metric walks. Each is a function of the seed and its own number alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.batching import one_ahead

BLOCK = 1024  # pairs drawn and mapped at once; changing it would change every seed's pairs


class Pairs(NamedTuple):
    start: Tensor  # z [N, z_dim]
    end: Tensor
    t: Tensor  # [N]
    c: Tensor  # [N, c_dim]
    noise_seeds: Tensor  # [N] int64

    def rows(self, index: slice) -> "Pairs":
        return Pairs(*(field[index] for field in self))


def seeded_pairs(seed: int, numbers: range, z_dim: int, c_dim: int) -> Iterator[Pairs]:
    """Pairs `numbers`, a block at a time, with t uniform in [0, 1) and a uniform class.

    Another thread draws the next block while the caller's waits on the device.
    """
    with ThreadPoolExecutor(1, "pairs") as helper:
        firsts = range(numbers.start - numbers.start % BLOCK, numbers.stop, BLOCK) if numbers else ()
        drawn = ((first, helper.submit(_block, seed, first // BLOCK, z_dim, c_dim)) for first in firsts)
        for first, block in one_ahead(drawn):
            yield block.result().rows(slice(max(0, numbers.start - first), numbers.stop - first))


def _block(seed: int, block: int, z_dim: int, c_dim: int) -> Pairs:
    random = np.random.RandomState([seed, block])  # unlike NumPy's newer generators, its streams never change
    t, choice = random.random_sample((2, BLOCK))
    noise_seeds = random.randint(2**62, size=BLOCK, dtype=np.int64)
    start, end = random.standard_normal((2, BLOCK, z_dim))
    c = np.floor(choice * c_dim)[:, None] == np.arange(c_dim)
    return Pairs(*map(torch.from_numpy, (start, end, t, c.astype(np.float32), noise_seeds)))
