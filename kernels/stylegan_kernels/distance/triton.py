"""The feature distance in Triton. A tile is some 2x2 squares of pixels with all their channels, read once."""

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import Deferred, Secant
from stylegan_kernels.deferred_triton import empty, kernel_inputs, secant_inputs
from stylegan_kernels.distance.reference import LENGTH_EPSILON, TINY
from stylegan_kernels.launching import launch
from stylegan_kernels.layer.epilogue import load_vector, store_tile
from stylegan_kernels.weights import Weight

EPSILON, SMALLEST = tl.constexpr(LENGTH_EPSILON), tl.constexpr(TINY)
_CORNER_VALUES = 1024  # of a tile: for each thread, one 16-byte load of float16


def pair_inputs(x: Deferred) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The values and the slopes as [N, H, W, C], and the steps."""
    slopes, _, steps = secant_inputs(x)
    return kernel_inputs(x)[0], slopes, steps


def square_tiles(x: Deferred) -> tuple[tuple[int, int], tuple[int, int]]:
    """The launch grid, and a tile's squares and channels."""
    batch, channels, height, width = x.raw.shape
    block_channels = triton.next_power_of_2(channels)
    block_squares = max(1, _CORNER_VALUES // block_channels)
    tiles = triton.cdiv(triton.cdiv(height, 2) * triton.cdiv(width, 2), block_squares)
    return (tiles, batch), (block_squares, block_channels)


def run(x: Deferred, weight: Weight, pool: bool) -> tuple[Tensor, Deferred | None]:
    assert x.secant is not None
    (batch, channels, height, width), (grid, tile) = x.raw.shape, square_tiles(x)
    distances = empty(x.raw, batch, height, width)
    pooled = [empty(x.raw, batch, height // 2, width // 2, channels, dtype=x.raw.dtype) for _ in range(2 * pool)]
    launch(distance_kernel, *grid)(
        *pair_inputs(x), weight.dense(), float(weight.gain), distances, *(pooled or (None, None)),
        height, width, channels, *tile,
    )  # fmt: skip
    if not pool:
        return distances, None
    value, slope = (raw.permute(0, 3, 1, 2) for raw in pooled)
    return distances, Deferred(value, risks=x.risks, secant=Secant(x.secant.step, slope))


@triton.jit
def place_squares(height: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Each square's top row and left column, its pixel in the pooled map, and whether it has one."""
    square, across = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.cdiv(width, 2)
    row, column = square // across, square % across
    return 2 * row, 2 * column, row * (width // 2) + column, (row < height // 2) & (column < width // 2)


@triton.jit
def _load_corner(
    values: tl.tensor,
    slopes: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    channel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    pixel, inside = row * width + column, (row < height) & (column < width)
    at, mask = pixel[:, None] * CHANNELS + channel[None, :], inside[:, None] & (channel < CHANNELS)[None, :]
    return tl.load(values + at, mask, 0.0), tl.load(slopes + at, mask, 0.0), pixel, inside


@triton.jit
def load_corners(
    values: tl.tensor,
    slopes: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    channel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tuple[tuple[tl.tensor, ...], ...]:
    """Values, slopes, pixels and whether those exist, in reading order. No store holds these loads apart."""
    start = tl.program_id(1).to(tl.int64) * height * width * CHANNELS
    return (
        _load_corner(values + start, slopes + start, top, left, channel, height, width, CHANNELS),
        _load_corner(values + start, slopes + start, top, left + 1, channel, height, width, CHANNELS),
        _load_corner(values + start, slopes + start, top + 1, left, channel, height, width, CHANNELS),
        _load_corner(values + start, slopes + start, top + 1, left + 1, channel, height, width, CHANNELS),
    )


@triton.jit
def unit_slope(near: tl.tensor, slope: tl.tensor, step: tl.tensor) -> tuple[tl.tensor, ...]:
    """The reference's `turn` but for a factor for each pixel; that factor; and the two lengths."""
    far = near + step * slope
    n, m = tl.sqrt(tl.sum(near * near, 1)), tl.sqrt(tl.sum(far * far, 1))
    growth = tl.sum((near + far) * slope, 1) / tl.maximum(n + m, SMALLEST)
    shorter = tl.where((m < n)[:, None], far, near)
    along, scale = growth / (tl.minimum(n, m) + EPSILON), 1.0 / (tl.maximum(n, m) + EPSILON)
    return slope - shorter * along[:, None], scale, n, m


@triton.jit(do_not_specialize=["height", "width"])
def distance_kernel(
    values: tl.tensor,
    slopes: tl.tensor,
    steps: tl.tensor,
    weight: tl.tensor,
    weight_gain: tl.tensor,
    distances: tl.tensor,
    pooled: tl.tensor,
    pooled_slopes: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK_SQUARES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    sample, channel = tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK_CHANNELS)
    top, left, pooled_pixel, whole = place_squares(height, width, BLOCK_SQUARES)
    corners = load_corners(values, slopes, top, left, channel, height, width, CHANNELS)
    step, weights = tl.load(steps + sample), load_vector(weight, weight_gain, channel, CHANNELS)
    best = tl.maximum(tl.maximum(corners[0][0], corners[1][0]), tl.maximum(corners[2][0], corners[3][0])).to(tl.float32)
    best_slope = tl.full(best.shape, float("-inf"), tl.float32)
    for index in tl.static_range(4):
        near, slope, pixel, inside = corners[index]
        near, slope = near.to(tl.float32), slope.to(tl.float32)
        turn, scale, _, _ = unit_slope(near, slope, step)
        tl.store(distances + sample * height * width + pixel, tl.sum(turn * turn * weights, 1) * scale * scale, inside)
        best_slope = tl.maximum(best_slope, slope + (near - best) * (1.0 / step))
    if pooled is not None:
        start = sample * (height // 2) * (width // 2) * CHANNELS
        store_tile(best, pooled + start, pooled_pixel, whole, channel, CHANNELS)
        store_tile(best_slope, pooled_slopes + start, pooled_pixel, whole, channel, CHANNELS)
