"""Seeded noise in PyTorch. Philox's unsigned 32-bit words are held in int64."""

import math

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def run(seeds: Tensor, layer: int, height: int, width: int) -> Tensor:
    pixels = height * width
    counters = torch.arange((pixels + 3) // 4, device=seeds.device)
    # 23 bits and a half are exact in float32, and never 0 or 1.
    a, b, c, d = (((word >> 9).float() + 0.5) * 2.0**-23 for word in philox(seeds, counters, layer))
    normals = torch.stack([*_box_muller(a, b), *_box_muller(c, d)], 2)
    return normals.flatten(1)[:, :pixels].reshape(seeds.shape[0], 1, height, width)


def philox(seeds: Tensor, counters: Tensor, layer: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The four words of Philox4x32-10 (Salmon et al., 2011), each [seeds, counters]."""
    rounds = torch.arange(_ROUNDS, device=seeds.device)[:, None, None]
    low_keys = (seeds[:, None] & _WORD) + rounds * _KEY_STEPS[0]
    high_keys = (seeds[:, None] >> 32) + rounds * _KEY_STEPS[1]
    c0 = counters.repeat(seeds.shape[0], 1)
    c1, c2, c3 = torch.full_like(c0, layer), torch.zeros_like(c0), torch.zeros_like(c0)
    for low_key, high_key in zip(low_keys, high_keys, strict=True):
        # Products wrap modulo 2^64. Stray high bits are masked only where they would be multiplied.
        first, second = c0.mul_(_MULTIPLIERS[0]), c2.mul_(_MULTIPLIERS[1])
        c0 = c1.bitwise_xor_(second >> 32).bitwise_xor_(low_key).bitwise_and_(_WORD)
        c2 = c3.bitwise_xor_(first >> 32).bitwise_xor_(high_key).bitwise_and_(_WORD)
        c1, c3 = second, first
    return c0, c1 & _WORD, c2, c3 & _WORD


def _box_muller(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    radius, angle = torch.sqrt(-2 * torch.log(u)), 2 * math.pi * v
    return radius * torch.cos(angle), radius * torch.sin(angle)
