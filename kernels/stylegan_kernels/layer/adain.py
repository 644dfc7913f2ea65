"""Instance statistics in Triton, from tiles to the deferred AdaIN.

Kernels hand over moments as [N, tiles, 3, K]: each tile's count, mean, and sum of squared deviations from that
mean. Sums of raw squares would cancel in a channel whose mean is far above its deviation. With a secant, each
sample's tiles are followed by their slopes.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import UNDERFLOW_FLOOR, Deferred
from stylegan_kernels.deferred_triton import empty, steps_of, with_slope
from stylegan_kernels.launching import launch
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.secant_triton import inverse_root, times_slope

_FLOOR_SQUARED = tl.constexpr(UNDERFLOW_FLOOR**2)


def empty_moments(call: LayerCall, tiles: int) -> Tensor | None:
    batch, channels = call.output_shape[:2]
    return empty(call.x.raw, batch * call.points, tiles, 3, channels) if call.needs_moments else None


def defer_adain(ys: Sequence[Tensor], moments: Tensor | None, call: LayerCall) -> Deferred:
    """The layer's result, given its stored maps [N, H, W, K]."""
    options, (batch, height, width, channels) = call.options, ys[0].shape
    tiles = 0 if moments is None else moments.shape[1]
    affines = [empty(y, batch, 2, channels) for y in ys] if call.has_affine else []
    block_tiles, block_channels = (16, 64) if tiles <= 64 else (512, 4)
    blocks = triton.cdiv(channels, block_channels)
    risks = empty(ys[0], batch, blocks) if call.guarded else call.x.risks
    norm = empty(ys[0], batch, 2, channels) if options.keeps_norm else None
    if call.has_affine or call.guarded:
        earlier = None if call.x.risks is None else call.x.risks.float().contiguous()
        launch(adain_kernel, blocks, batch)(
            moments, *style_rows(call.style), *style_rows(call.style_slope), steps_of(call.x),
            float(options.style_base), *(with_slope(affines) if affines else (None, None)), norm,
            earlier, 0 if earlier is None else earlier.shape[1], options.risk_growth, risks if call.guarded else None,
            tiles, height * width, channels, float(options.epsilon),
            options.instance_norm, options.slope == 0, call.split, block_tiles, block_channels,
            maxnreg=128,  # with no limit, ptxas spills on sm_86 to fit one more block
        )  # fmt: skip
    return call.result([y.permute(0, 3, 1, 2) for y in ys], affines, risks, norm)


def style_rows(style: Tensor | None) -> tuple[Tensor | None, int]:
    """Styles are usually columns of a wider matrix, which are read in place."""
    if style is None:
        return None, 0
    style = style.float() if style.stride(1) == 1 else style.float().contiguous()
    return style, style.stride(0)


@triton.jit
def store_moments(
    moments: tl.tensor,
    tile: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
    count: tl.tensor,
    inside: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
) -> None:
    """Merges the rows of `means` and `squares` that are `inside`. Each stands for `count` values."""
    mean, change = _centre(means, inside)
    _store_merged(
        moments + tile * 3 * channels, mean, squares + count * change * change, count, inside, channel, channels
    )


@triton.jit
def store_moment_slopes(
    moments: tl.tensor,
    tile: tl.tensor,
    means: tl.tensor,
    mean_slopes: tl.tensor,
    square_slopes: tl.tensor,
    step: tl.tensor,
    count: tl.tensor,
    inside: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
) -> None:
    """The slope of what `store_moments` stores."""
    _, change = _centre(means, inside)
    mean_slope, change_slope = _centre(mean_slopes, inside)
    spreads = square_slopes + count * times_slope(change, change_slope, change, change_slope, step)
    _store_merged(moments + tile * 3 * channels, mean_slope, spreads, count, inside, channel, channels)


@triton.jit
def _centre(rows: tl.tensor, inside: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    mean = tl.sum(tl.where(inside[:, None], rows, 0.0), 0) / tl.sum(inside.to(tl.float32))
    return mean, rows - mean[None, :]


@triton.jit
def _store_merged(
    moments: tl.tensor,
    mean: tl.tensor,
    spreads: tl.tensor,
    count: tl.tensor,
    inside: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
) -> None:
    real = channel < channels
    tl.store(moments + channel, tl.sum(inside.to(tl.float32)) * count, real)
    tl.store(moments + channels + channel, mean, real)
    tl.store(moments + 2 * channels + channel, tl.sum(tl.where(inside[:, None], spreads, 0.0), 0), real)


@triton.jit
def _merge_tiles(
    moments: tl.tensor,
    step: tl.tensor,  # if not None, `moments` are slopes: those of the tiles before them, whose mean is `value_mean`
    value_mean: tl.tensor,
    real: tl.tensor,
    tiles: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The whole map's mean and variance, or their slopes."""
    total = tl.zeros((BLOCK, real.shape[0]), tl.float32)
    for first in range(0, tiles, BLOCK):
        tile = (first + tl.arange(0, BLOCK))[:, None]
        at, mask = moments[None, :] + tile * 3 * channels, (tile < tiles) & real[None, :]
        total += tl.load(at, mask, 0.0) * tl.load(at + channels, mask, 0.0)
    mean = tl.sum(total, 0) / pixels
    total = tl.zeros_like(total)
    for first in range(0, tiles, BLOCK):
        tile = (first + tl.arange(0, BLOCK))[:, None]
        at, mask = moments[None, :] + tile * 3 * channels, (tile < tiles) & real[None, :]
        change = tl.load(at + channels, mask, 0.0) - mean[None, :]
        spread = change * change
        if step is not None:
            value_change = tl.load(at + channels - tiles * 3 * channels, mask, 0.0) - value_mean[None, :]
            spread = times_slope(value_change, change, value_change, change, step)
        total += tl.load(at + 2 * channels, mask, 0.0) + tl.load(at, mask, 0.0) * spread
    return mean, tl.sum(total, 0) / pixels


@triton.jit
def _sum_row(row: tl.tensor, count: tl.tensor, base: tl.tensor, SQUARE: tl.constexpr) -> tl.tensor:
    total = tl.zeros((256,), tl.float32)
    for first in range(0, count, 256):
        place = first + tl.arange(0, 256)
        value = tl.where(place < count, tl.load(row + place, place < count, 0.0) + base, 0.0)
        total += value * value if SQUARE else value
    return tl.sum(total)


@triton.jit
def load_style(
    style: tl.tensor, start: tl.tensor, channel: tl.tensor, channels: tl.tensor, base: tl.tensor, ABSENT: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Gains and offsets. With no `style`, the gain is `ABSENT`."""
    gain, offset = tl.full(channel.shape, ABSENT, tl.float32), tl.zeros(channel.shape, tl.float32)
    if style is not None:
        gain = tl.load(style + start + channel, channel < channels, 0.0) + base
        offset = tl.load(style + start + channels + channel, channel < channels, 0.0)
    return gain, offset


@triton.jit(do_not_specialize=["style_stride", "style_slope_stride", "earlier_parts", "tiles", "pixels"])
def adain_kernel(
    moments: tl.tensor,
    style: tl.tensor,
    style_stride: tl.tensor,
    style_slope: tl.tensor,
    style_slope_stride: tl.tensor,
    steps: tl.tensor,
    style_base: tl.tensor,
    affine: tl.tensor,
    affine_slope: tl.tensor,
    kept_norm: tl.tensor,
    earlier_risks: tl.tensor,
    earlier_parts: tl.tensor,
    risk_growth: tl.tensor,
    risks: tl.tensor,
    tiles: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    epsilon: tl.tensor,
    INSTANCE_NORM: tl.constexpr,
    RELU: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_TILES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """The reference explains the risk. Each program writes its channels' part of it, so none waits for another."""
    block, sample = tl.program_id(0), tl.program_id(1).to(tl.int64)
    channel = block * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    real, at, set_size = channel < channels, sample * 2 * channels + channel, tiles * 3 * channels
    if moments is not None:
        moments += sample * (1 if steps is None else 2) * set_size + channel
        mean, variance = _merge_tiles(moments, None, None, real, tiles, pixels, channels, BLOCK_TILES)
    gain, offset = load_style(style, sample * style_stride, channel, channels, style_base, 1.0)
    scale, shift = gain, offset
    if INSTANCE_NORM:
        scale = gain / tl.sqrt_rn(variance + epsilon)
        shift = offset - mean * scale
    if kept_norm is not None:
        tl.store(kept_norm + at, mean, real)
        tl.store(kept_norm + at + channels, 1.0 / tl.sqrt_rn(variance + epsilon), real)
    if affine is not None:
        tl.store(affine + at, scale, real)
        tl.store(affine + at + channels, shift, real)
    if affine_slope is not None:
        scale_slope, shift_slope = load_style(style_slope, sample * style_slope_stride, channel, channels, 0.0, 0.0)
        if INSTANCE_NORM:
            step = tl.load(steps + sample)
            slopes = moments + set_size
            mean_slope, variance_slope = _merge_tiles(slopes, step, mean, real, tiles, pixels, channels, BLOCK_TILES)
            norm, norm_slope = inverse_root(variance, variance_slope, step, epsilon)
            scale_slope = times_slope(gain, scale_slope, norm, norm_slope, step)
            shift_slope -= times_slope(mean, mean_slope, scale, scale_slope, step)
        tl.store(affine_slope + at, scale_slope, real)
        tl.store(affine_slope + at + channels, shift_slope, real)
    if risks is not None:
        signal = channels * 1.0
        if INSTANCE_NORM:
            error = _FLOOR_SQUARED * scale * scale
            if not SPLIT:
                error += mean * scale * mean * scale + offset * offset
            if style is not None:
                signal = _sum_row(style + sample * style_stride, channels, style_base, True)
        else:
            size = variance + mean * mean
            error = _FLOOR_SQUARED / (size + epsilon)
            if RELU:
                error = tl.where(size == 0, 0.0, error)
        risk = tl.sum(tl.where(real, error, 0.0)) / signal
        if earlier_risks is not None:
            parts = tl.where(block == 0, earlier_parts, 0)
            risk += risk_growth * _sum_row(earlier_risks + sample * earlier_parts, parts, 0, False)
        tl.store(risks + sample * tl.num_programs(0) + block, risk)
