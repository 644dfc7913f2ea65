"""Seeded noise in PyTorch. Philox's unsigned 32-bit words are held in int64.

The arithmetic is written so that NumPy can also run it. On a CPU, its hundred small passes take half of PyTorch's time.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan_kernels.backends import runs_plainly_on_cpu

_WORD = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_CPU_PIECE = 2**14  # counters whose words stay in the cache

Map = tuple[int, int, int]  # layer, height, width
Array = Any  # a tensor or a NumPy array


def run(seeds: Tensor, maps: Sequence[Map]) -> list[Tensor]:
    batch, counts = seeds.shape[0], [(height * width + 3) // 4 for _, height, width in maps]
    starts = [layer << 32 for layer, _, _ in maps]
    places = [torch.arange(at, at + count, device=seeds.device) for at, count in zip(starts, counts, strict=True)]
    counters = torch.cat(places)
    normals = seeds.new_empty(batch, sum(counts), 4, dtype=torch.float32)
    if runs_plainly_on_cpu([seeds]):
        _fill_in_pieces(normals.numpy(), seeds.numpy(), counters.numpy())
    else:
        _fill(normals, round_keys(seeds), counters, torch)
    return [
        (values[:, : height * width] if height * width % 4 else values).reshape(batch, 1, height, width)
        for values, (_, height, width) in zip(normals.flatten(1).split([4 * n for n in counts], 1), maps, strict=True)
    ]


def _fill_in_pieces(normals: Array, seeds: Array, counters: Array) -> None:
    rows = max(1, _CPU_PIECE // len(counters))
    for top in range(0, len(seeds), rows):
        keys = round_keys(seeds[top : top + rows])
        for at in range(0, len(counters), _CPU_PIECE):
            _fill(normals[top : top + rows, at : at + _CPU_PIECE], keys, counters[at : at + _CPU_PIECE], np)


def _fill(normals: Array, keys: list[tuple[Array, Array]], counters: Array, library: ModuleType) -> None:
    """[seeds, counters, 4], by the Box-Muller transform."""
    # 23 bits and a half are exact in float32, and never 0 or 1.
    steps = [_as_float32(word >> 9) + 0.5 for word in philox(keys, counters)]
    for at in (0, 2):
        radius, angle = library.sqrt(library.log(steps[at] * 2.0**-23) * -2), steps[at + 1] * (2 * math.pi * 2.0**-23)
        normals[..., at], normals[..., at + 1] = radius * library.cos(angle), radius * library.sin(angle)


def _as_float32(words: Array) -> Array:
    return words.float() if isinstance(words, Tensor) else words.astype(np.float32)


def round_keys(seeds: Array) -> list[tuple[Array, Array]]:
    """Two words of [seeds, 1] for each round."""
    low, high = seeds[:, None], seeds[:, None] >> 32
    return [(low + turn * _KEY_STEPS[0], high + turn * _KEY_STEPS[1]) for turn in range(_ROUNDS)]


def philox(keys: list[tuple[Array, Array]], counters: Array) -> list[Array]:
    """The four words of Philox4x32-10 (Salmon et al., 2011), each [seeds, counters].

    A counter's low and high halves are its words 0 and 1. The other two are zero.
    """
    b, d = 0, (counters & _WORD) * _MULTIPLIERS[0]  # the first round, in which one product is zero
    a, c = (counters >> 32 ^ keys[0][0]) & _WORD, (d >> 32 ^ keys[0][1]) & _WORD
    for first, second in keys[1:]:
        a *= _MULTIPLIERS[0]
        c *= _MULTIPLIERS[1]
        a, b, c, d = _mixed(c, b, first), c, _mixed(a, d, second), a
    return [a, b & _WORD, c, d & _WORD]


def _mixed(product: Array, low: Array, key: Array) -> Array:
    """Products wrap modulo 2^64. Stray high bits are masked only here, before they would be multiplied."""
    word = product >> 32
    word ^= low
    word ^= key
    word &= _WORD
    return word
