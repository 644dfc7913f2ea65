"""Seeded noise in PyTorch. Philox's unsigned 32-bit words are held in int64.

The arithmetic is written so that NumPy can also run it. On a CPU, its hundred passes take half of PyTorch's time,
unless they are long enough for PyTorch to share among its threads.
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
_NUMPY_PIECE, _TORCH_PIECE = 2**15, 2**18  # counters whose words stay in the cache
_MIN_SHARED = 2**16  # counters of one seed

Map = tuple[int, int, int]  # layer, height, width
Array = Any  # a tensor or a NumPy array


def run(seeds: Tensor, maps: Sequence[Map]) -> list[Tensor]:
    batch, counts = seeds.shape[0], [(height * width + 3) // 4 for _, height, width in maps]
    spans = [(layer << 32, (layer << 32) + count) for (layer, _, _), count in zip(maps, counts, strict=True)]
    normals = (_draw_in_pieces if runs_plainly_on_cpu([seeds]) else _draw)(seeds, spans)
    return [
        (values[:, : height * width] if height * width % 4 else values).reshape(batch, 1, height, width)
        for values, (_, height, width) in zip(normals.flatten(1).split([4 * n for n in counts], 1), maps, strict=True)
    ]


def _draw(seeds: Tensor, spans: list[tuple[int, int]]) -> Tensor:
    """[seeds, counters, 4], for the counters in all `spans`."""
    counters = torch.cat([torch.arange(*span, device=seeds.device) for span in spans])
    normals = seeds.new_empty(seeds.shape[0], counters.shape[0], 4, dtype=torch.float32)
    _fill(normals, round_keys(seeds), counters, torch)
    return normals


@torch.overrides.wrap_torch_function(lambda seeds, spans: [seeds])  # whatever records calls cannot see into NumPy
def _draw_in_pieces(seeds: Tensor, spans: list[tuple[int, int]]) -> Tensor:
    counters = np.concatenate([np.arange(*span, dtype=np.int64) for span in spans])
    result = seeds.new_empty(len(seeds), len(counters), 4, dtype=torch.float32)
    is_shared = len(counters) >= _MIN_SHARED and torch.get_num_threads() > 1
    library, piece = (torch, _TORCH_PIECE) if is_shared else (np, _NUMPY_PIECE)
    normals, keyed, counted = (t.numpy() if library is np else t for t in (result, seeds, torch.from_numpy(counters)))
    rows = max(1, piece // len(counters))
    for top in range(0, len(normals), rows):
        keys = round_keys(keyed[top : top + rows])
        for at in range(0, len(counters), piece):
            _fill(normals[top : top + rows, at : at + piece], keys, counted[at : at + piece], library)
    return result


def _fill(normals: Array, keys: list[tuple[Array, Array]], counters: Array, library: ModuleType) -> None:
    """By the Box-Muller transform."""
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
