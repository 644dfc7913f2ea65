"""Seeded noise in PyTorch. Philox's unsigned 32-bit words are held in int64."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_CPU_PIECE = 2**16  # counters

Map = tuple[int, int, int]  # layer, height, width


def run(seeds: Tensor, maps: Sequence[Map]) -> list[Tensor]:
    batch, counts = seeds.shape[0], [(height * width + 3) // 4 for _, height, width in maps]
    counters = torch.cat([torch.arange(count, device=seeds.device) for count in counts])
    layers = torch.cat([seeds.new_full((count,), m[0]) for count, m in zip(counts, maps, strict=True)])
    # On a CPU, the hundred passes are made over a piece that fits the cache.
    piece = max(_CPU_PIECE // max(1, batch), 1024) if seeds.is_cpu else counters.shape[0]
    pieces = [_normals(seeds, *some) for some in zip(counters.split(piece), layers.split(piece), strict=True)]
    normals = (pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)).split(counts, 1)
    return [
        values.flatten(1)[:, : height * width].reshape(batch, 1, height, width)
        for values, (_, height, width) in zip(normals, maps, strict=True)
    ]


def _normals(seeds: Tensor, counters: Tensor, layers: Tensor) -> Tensor:
    """[seeds, counters, 4]."""
    # 23 bits and a half are exact in float32, and never 0 or 1.
    a, b, c, d = ((word >> 9).float().add_(0.5).mul_(2.0**-23) for word in philox(seeds, counters, layers))
    return torch.stack([*_box_muller(a, b), *_box_muller(c, d)], 2)


def philox(seeds: Tensor, counters: Tensor, layers: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The four words of Philox4x32-10 (Salmon et al., 2011), each [seeds, counters]."""
    rounds = torch.arange(_ROUNDS, device=seeds.device)[:, None, None]
    low_keys = (seeds[:, None] & _WORD) + rounds * _KEY_STEPS[0]
    high_keys = (seeds[:, None] >> 32) + rounds * _KEY_STEPS[1]
    c0 = counters.expand(seeds.shape[0], -1).clone()
    c1, c2, c3 = layers.expand_as(c0).clone(), torch.zeros_like(c0), torch.zeros_like(c0)
    for low_key, high_key in zip(low_keys, high_keys, strict=True):
        # Products wrap modulo 2^64. Stray high bits are masked only where they would be multiplied.
        first, second = c0.mul_(_MULTIPLIERS[0]), c2.mul_(_MULTIPLIERS[1])
        c0 = c1.bitwise_xor_(second >> 32).bitwise_xor_(low_key).bitwise_and_(_WORD)
        c2 = c3.bitwise_xor_(first >> 32).bitwise_xor_(high_key).bitwise_and_(_WORD)
        c1, c3 = second, first
    return c0, c1 & _WORD, c2, c3 & _WORD


def _box_muller(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    radius, angle = u.log_().mul_(-2).sqrt_(), v.mul_(2 * math.pi)
    return torch.cos(angle).mul_(radius), angle.sin_().mul_(radius)
