"""Seeded noise in Triton."""

import math
from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred_triton import empty
from stylegan_kernels.launching import launch
from stylegan_kernels.noise.reference import Map

_TURN = tl.constexpr(2 * math.pi)
_COUNTERS = 256  # for each program; a counter makes four pixels


def run(seeds: Tensor, maps: Sequence[Map]) -> list[Tensor]:
    return [_draw(seeds, *one) for one in maps]


def _draw(seeds: Tensor, layer: int, height: int, width: int) -> Tensor:
    batch, pixels = seeds.shape[0], height * width
    noise = empty(seeds, batch, 1, height, width)
    launch(noise_kernel, triton.cdiv(pixels, 4 * _COUNTERS), batch)(seeds.contiguous(), noise, layer, pixels, _COUNTERS)
    return noise


@triton.jit(do_not_specialize=["layer"])
def noise_kernel(seeds: tl.tensor, noise: tl.tensor, layer: tl.tensor, pixels: tl.tensor, BLOCK: tl.constexpr) -> None:
    sample = tl.program_id(1).to(tl.int64)
    counter = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    zero = tl.zeros_like(counter)
    a, b, c, d = tl.philox(tl.load(seeds + sample), counter, zero + layer, zero, zero)
    first, second = _box_muller(a, b)
    third, fourth = _box_muller(c, d)
    normals = tl.interleave(tl.interleave(first, third), tl.interleave(second, fourth))
    pixel = tl.program_id(0) * 4 * BLOCK + tl.arange(0, 4 * BLOCK)
    tl.store(noise + sample * pixels + pixel, normals, pixel < pixels)


@triton.jit
def _box_muller(a: tl.tensor, b: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    radius, angle = tl.sqrt(-2.0 * tl.log(_uniform(a))), _uniform(b) * _TURN
    return radius * tl.cos(angle), radius * tl.sin(angle)


@triton.jit
def _uniform(word: tl.tensor) -> tl.tensor:
    return ((word >> 9).to(tl.float32) + 0.5) * 2.0**-23
