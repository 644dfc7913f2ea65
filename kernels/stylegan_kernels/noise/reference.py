"""Seeded noise in PyTorch. Philox's unsigned 32-bit words are held in int64."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_CPU_PIECE = 2**15  # counters

Map = tuple[int, int, int]  # layer, height, width


def run(seeds: Tensor, maps: Sequence[Map]) -> list[Tensor]:
    batch, counts = seeds.shape[0], [(height * width + 3) // 4 for _, height, width in maps]
    starts = [layer << 32 for layer, _, _ in maps]
    places = [torch.arange(at, at + count, device=seeds.device) for at, count in zip(starts, counts, strict=True)]
    counters = torch.cat(places)
    # On a CPU, the sixty passes are made over a piece that fits the cache.
    piece = max(_CPU_PIECE // max(1, batch), 1024) if seeds.is_cpu else counters.shape[0]
    pieces = [_normals(seeds, some) for some in counters.split(piece)]
    normals = (pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)).flatten(1).split([4 * n for n in counts], 1)
    return [
        (values[:, : height * width] if height * width % 4 else values).reshape(batch, 1, height, width)
        for values, (_, height, width) in zip(normals, maps, strict=True)
    ]


def _normals(seeds: Tensor, counters: Tensor) -> Tensor:
    """[seeds, counters, 4], by the Box-Muller transform."""
    # 23 bits and a half are exact in float32, and never 0 or 1.
    even, odd = (words.bitwise_right_shift_(9).float().add_(0.5) for words in philox(seeds, counters))
    radius, angle = even.mul_(2.0**-23).log_().mul_(-2).sqrt_(), odd.mul_(2 * math.pi * 2.0**-23)
    cosines, sines = torch.cos(angle).mul_(radius), angle.sin_().mul_(radius)
    return torch.stack([cosines[0], sines[0], cosines[1], sines[1]], 2)


def philox(seeds: Tensor, counters: Tensor) -> tuple[Tensor, Tensor]:
    """Words 0 and 2 of Philox4x32-10 (Salmon et al., 2011), then words 1 and 3: each pair is [2, seeds, counters].

    A counter's low and high halves are its words 0 and 1. The other two are zero.
    """
    multipliers, key_steps = (_pair(seeds, *constants) for constants in (_MULTIPLIERS, _KEY_STEPS))
    rounds = torch.arange(_ROUNDS, device=seeds.device).view(-1, 1, 1, 1)
    keys = torch.stack([seeds, seeds >> 32])[..., None] + rounds * key_steps
    even, odd = seeds.new_zeros(2, 2, seeds.shape[0], counters.shape[0])
    word, half = seeds.new_full((), _WORD), seeds.new_full((), 32)
    even[0], odd[0] = counters & word, counters >> half
    for key in keys:
        # Products wrap modulo 2^64. Stray high bits are masked only where they would be multiplied.
        products = even.mul_(multipliers).flip(0)
        even, odd = odd.bitwise_xor_(products >> half).bitwise_xor_(key).bitwise_and_(word), products
    return even, odd.bitwise_and_(word)


def _pair(like: Tensor, first: int, second: int) -> Tensor:
    """[2, 1, 1], with no host copy, which a CUDA graph would refuse."""
    return torch.arange(2, device=like.device).mul_(second - first).add_(first).view(2, 1, 1)
