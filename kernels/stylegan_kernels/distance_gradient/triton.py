"""The feature gradient in Triton: the distance's gradient, the pooling's routing and the ReLU's mask in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.deferred_triton import TILE_VALUES, empty
from stylegan_kernels.distance.triton import (
    EPSILON,
    SMALLEST,
    load_corners,
    pair_inputs,
    place_squares,
    square_tiles,
    unit_slope,
)
from stylegan_kernels.launching import launch
from stylegan_kernels.layer.epilogue import load_vector, store_tile
from stylegan_kernels.weights import Weight


def run(x: Deferred, onward: Tensor | None, weight: Weight | None, upstream: Tensor | None, far: bool) -> Tensor:
    batch, channels, height, width = x.raw.shape
    onward = None if onward is None else onward.permute(0, 2, 3, 1).contiguous()
    gradient = empty(x.raw, batch, height, width, channels, dtype=x.raw.dtype)
    if weight is None or upstream is None:
        size = height * width * channels
        launch(mask_kernel, triton.cdiv(size, TILE_VALUES), batch)(
            *pair_inputs(x), onward, gradient, size, far, TILE_VALUES
        )
    else:
        grid, tile = square_tiles(x)
        launch(distance_gradient_kernel, *grid)(
            *pair_inputs(x), weight.dense(), float(weight.gain), upstream.float().contiguous(), onward, gradient,
            height, width, far, channels, *tile,
        )  # fmt: skip
    return gradient.permute(0, 3, 1, 2)


@triton.jit
def _point(near: tl.tensor, slope: tl.tensor, step: tl.tensor, FAR: tl.constexpr) -> tl.tensor:
    point = near.to(tl.float32)
    if FAR:
        point += step * slope.to(tl.float32)
    return point


@triton.jit
def mask_kernel(
    values: tl.tensor,
    slopes: tl.tensor,
    steps: tl.tensor,
    onward: tl.tensor,
    gradient: tl.tensor,
    size: tl.tensor,  # of one sample
    FAR: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample, place = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at, inside = sample * size + place, place < size
    # The compiler drops the loads that the first point does not use.
    point = _point(tl.load(values + at, inside), tl.load(slopes + at, inside), tl.load(steps + sample), FAR)
    tl.store(gradient + at, tl.where(point <= 0, 0.0, tl.load(onward + at, inside)), inside)


@triton.jit(do_not_specialize=["height", "width"])
def distance_gradient_kernel(
    values: tl.tensor,
    slopes: tl.tensor,
    steps: tl.tensor,
    weight: tl.tensor,
    weight_gain: tl.tensor,
    upstream: tl.tensor,
    onward: tl.tensor,
    gradient: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    FAR: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_SQUARES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    sample, channel = tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK_CHANNELS)
    top, left, pooled_pixel, whole = place_squares(height, width, BLOCK_SQUARES)
    corners = load_corners(values, slopes, top, left, channel, height, width, CHANNELS)
    step, weights = tl.load(steps + sample), load_vector(weight, weight_gain, channel, CHANNELS)
    if onward is not None:
        onward += sample * (height // 2) * (width // 2) * CHANNELS + pooled_pixel[:, None] * CHANNELS + channel[None, :]
        unclaimed = tl.load(onward, whole[:, None] & (channel < CHANNELS)[None, :], 0.0).to(tl.float32)
        best = _point(corners[0][0], corners[0][1], step, FAR)
        for other in tl.static_range(1, 4):
            best = tl.maximum(best, _point(corners[other][0], corners[other][1], step, FAR))
    for index in tl.static_range(4):
        near, slope, pixel, inside = corners[index]
        point = _point(near, slope, step, FAR)
        turn, scale, n, m = unit_slope(near.to(tl.float32), slope.to(tl.float32), step)
        pull, size = turn * weights, m if FAR else n
        radial = tl.sum(pull * point, 1) / tl.maximum(size * (size + EPSILON), SMALLEST)
        scale *= tl.load(upstream + sample * height * width + pixel, inside, 0.0) * (2.0 if FAR else -2.0)
        total = (pull - point * radial[:, None]) * (scale / (size + EPSILON))[:, None]
        if onward is not None:
            total += tl.where(point == best, unclaimed, 0.0)
            unclaimed = tl.where(point == best, 0.0, unclaimed)
        total = tl.where(point <= 0, 0.0, total)
        store_tile(total, gradient + sample * height * width * CHANNELS, pixel, inside, channel, CHANNELS)
