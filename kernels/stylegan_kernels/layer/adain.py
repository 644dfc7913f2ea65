"""Instance statistics in Triton, from tiles to the deferred AdaIN.

Kernels hand over moments as [N, tiles, 3, K]: each tile's count, mean, and sum of squared deviations from that
mean. Sums of raw squares would cancel in a channel whose mean is far above its deviation.
"""

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import UNDERFLOW_FLOOR, Deferred
from stylegan_kernels.deferred_triton import empty
from stylegan_kernels.layer.options import LayerCall

_FLOOR_SQUARED = tl.constexpr(UNDERFLOW_FLOOR**2)


def defer_adain(y: Tensor, moments: Tensor, call: LayerCall) -> Deferred:
    """The layer's result, given its stored activation `y` [N, H, W, K]."""
    options, (batch, tiles, _, channels) = call.options, moments.shape
    affine, risks = empty(y, batch, 2, channels) if call.has_affine else None, call.x.risks
    block_tiles, block_channels = (16, 64) if tiles <= 64 else (512, 4)
    blocks = triton.cdiv(channels, block_channels)
    if call.guarded:
        risks = empty(y, batch, blocks)
    if call.has_affine or call.guarded:
        style = None if call.style is None else call.style.float()
        earlier = None if call.x.risks is None else call.x.risks.float().contiguous()
        adain_kernel[blocks, batch](
            moments, style, *((0, 1) if style is None else style.stride()), float(options.style_base), affine,
            earlier, 0 if earlier is None else earlier.shape[1], options.risk_growth, risks if call.guarded else None,
            tiles, y.shape[1] * y.shape[2], channels, float(options.epsilon),
            options.instance_norm, call.split, block_tiles, block_channels,
        )  # fmt: skip
    return Deferred(y.permute(0, 3, 1, 2), affine, options.pixel_norm, risks)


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
    rows = tl.sum(inside.to(tl.float32))
    mean = tl.sum(tl.where(inside[:, None], means, 0.0), 0) / rows
    change = means - mean[None, :]
    spread = tl.sum(tl.where(inside[:, None], squares + count * change * change, 0.0), 0)
    moments += tile * 3 * channels + channel
    tl.store(moments, rows * count, channel < channels)
    tl.store(moments + channels, mean, channel < channels)
    tl.store(moments + 2 * channels, spread, channel < channels)


@triton.jit
def _merge_tiles(
    moments: tl.tensor, real: tl.tensor, tiles: tl.tensor, pixels: tl.tensor, channels: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The whole map's mean and variance."""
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
        total += tl.load(at + 2 * channels, mask, 0.0) + tl.load(at, mask, 0.0) * change * change
    return mean, tl.sum(total, 0) / pixels


@triton.jit
def _sum_row(row: tl.tensor, stride: tl.tensor, count: tl.tensor, base: tl.tensor, SQUARE: tl.constexpr) -> tl.tensor:
    total = tl.zeros((256,), tl.float32)
    for first in range(0, count, 256):
        place = first + tl.arange(0, 256)
        value = tl.where(place < count, tl.load(row + place * stride, place < count, 0.0) + base, 0.0)
        total += value * value if SQUARE else value
    return tl.sum(total)


@triton.jit(do_not_specialize=["style_stride", "earlier_parts", "tiles", "pixels"])
def adain_kernel(
    moments: tl.tensor,
    style: tl.tensor,
    style_stride: tl.tensor,
    style_step: tl.tensor,
    style_base: tl.tensor,
    affine: tl.tensor,
    earlier_risks: tl.tensor,
    earlier_parts: tl.tensor,
    risk_growth: tl.tensor,
    risks: tl.tensor,
    tiles: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    epsilon: tl.tensor,
    INSTANCE_NORM: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_TILES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """The reference explains the risk. Each program writes its channels' part of it, so none waits for another."""
    block, sample = tl.program_id(0), tl.program_id(1).to(tl.int64)
    channel = block * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    real = channel < channels
    moments += sample * tiles * 3 * channels + channel
    mean, variance = _merge_tiles(moments, real, tiles, pixels, channels, BLOCK_TILES)
    scale, offset = tl.full((BLOCK_CHANNELS,), 1.0, tl.float32), tl.zeros((BLOCK_CHANNELS,), tl.float32)
    if style is not None:
        style += sample * style_stride
        scale = tl.load(style + channel * style_step, real, 0.0) + style_base
        offset = tl.load(style + (channels + channel) * style_step, real, 0.0)
    shift = offset
    if INSTANCE_NORM:
        scale /= tl.sqrt_rn(variance + epsilon)
        shift -= mean * scale
    if affine is not None:
        tl.store(affine + sample * 2 * channels + channel, scale, real)
        tl.store(affine + (sample * 2 + 1) * channels + channel, shift, real)
    if risks is not None:
        signal = channels * 1.0
        if INSTANCE_NORM:
            error = _FLOOR_SQUARED * scale * scale
            if not SPLIT:
                error += mean * scale * mean * scale + offset * offset
            if style is not None:
                signal = _sum_row(style, style_step, channels, style_base, True)
        else:
            error = _FLOOR_SQUARED / (variance + mean * mean + epsilon)
        risk = tl.sum(tl.where(real, error, 0.0)) / signal
        if earlier_risks is not None:
            parts = tl.where(block == 0, earlier_parts, 0)
            risk += risk_growth * _sum_row(earlier_risks + sample * earlier_parts, 1, parts, 0, False)
        tl.store(risks + sample * tl.num_programs(0) + block, risk)
