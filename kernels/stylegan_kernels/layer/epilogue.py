"""What follows the convolution in Triton: the upsampling filters, noise, bias, leaky ReLU and statistics."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred_triton import empty
from stylegan_kernels.layer.adain import store_moments
from stylegan_kernels.layer.options import LayerCall

_STRIP_VALUES = 1024  # in one row of a program's strip


class Epilogue(NamedTuple):
    """Kernel arguments: contiguous float32 tensors, or None for a term that is absent."""

    noise: Tensor | None
    noise_stride: int  # between samples; 0 if they share one map
    strength: Tensor | None
    strength_gain: float
    bias: Tensor | None
    bias_gain: float
    slope: float


def epilogue_of(call: LayerCall) -> Epilogue:
    noise, stride, strength, strength_gain = None, 0, None, 0.0
    if call.noise is not None and call.noise_strength is not None:
        noise = call.noise.float().contiguous()
        stride = noise.shape[2] * noise.shape[3] if noise.shape[0] > 1 else 0
        strength, strength_gain = call.noise_strength.dense(), float(call.noise_strength.gain)
    bias, bias_gain = (None, 0.0) if call.bias is None else (call.bias.dense(), float(call.bias.gain))
    return Epilogue(noise, stride, strength, strength_gain, bias, bias_gain, float(call.options.slope))


def finish(products: Tensor, y: Tensor, call: LayerCall) -> Tensor:
    """Fills `y` [N, H, W, K] from a bare convolution's result, and returns the tiles' moments."""
    batch, height, width, channels = y.shape
    padded = triton.next_power_of_2(channels)
    block_columns = min(triton.next_power_of_2(width), _STRIP_VALUES // min(padded, 64))
    block_channels = min(padded, _STRIP_VALUES // block_columns)
    strip_rows = min(max(height // 8, 4), 16)  # a strip reads three rows more than it writes
    tiles = triton.cdiv(width, block_columns) * triton.cdiv(height, strip_rows)
    moments, options = empty(y, batch, tiles, 3, channels), call.options
    finish_kernel[tiles * triton.cdiv(channels, block_channels), batch](
        products, y, moments, *epilogue_of(call), height, width, channels, strip_rows,
        options.upsample, options.blurs, options.blurs and options.bias_before_blur, block_columns, block_channels,
    )  # fmt: skip
    return moments


@triton.jit
def load_vector(vector: tl.tensor, gain: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tl.tensor:
    """[1, channels], which is zero if there is no `vector`."""
    values = tl.zeros(channel.shape, tl.float32)
    if vector is not None:
        values = tl.load(vector + channel, channel < channels, 0.0) * gain
    return values[None, :]


@triton.jit
def activate_and_store(
    values: tl.tensor,
    y: tl.tensor,
    noise: tl.tensor,
    noise_start: tl.tensor,
    strength: tl.tensor,
    slope: tl.tensor,
    pixel: tl.tensor,
    inside: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
) -> tl.tensor:
    """Returns what was stored, rounded as it was: the statistics must be those of the next layer's input."""
    if noise is not None:
        values += tl.load(noise + noise_start + pixel, inside, 0.0)[:, None] * strength
    rounded = tl.maximum(values, values * slope).to(y.dtype.element_ty)
    tl.store(y + pixel[:, None] * channels + channel[None, :], rounded, inside[:, None] & (channel < channels)[None, :])
    return rounded.to(tl.float32)


@triton.jit
def _filtered_row(
    pointers: tl.tensor, mask: tl.tensor, column: tl.tensor, width: tl.tensor, channels: tl.tensor, BLUR: tl.constexpr
) -> tl.tensor:
    """One row of the transposed convolution, box-summed along itself and, with `BLUR`, blurred (times 4)."""
    here, right = tl.load(pointers, mask, 0.0).to(tl.float32), tl.load(pointers + channels, mask, 0.0).to(tl.float32)
    row = here + right
    if BLUR:
        has_before, has_after = (column > 0)[:, None], (column < width - 1)[:, None]
        before = tl.load(pointers - channels, mask & has_before, 0.0).to(tl.float32) + here
        after = tl.load(pointers + 2 * channels, mask & has_after, 0.0).to(tl.float32) + right
        row = 2 * row + tl.where(has_before, before, 0.0) + tl.where(has_after, after, 0.0)
    return row


@triton.jit
def _blur_cover(place: tl.tensor, size: tl.tensor) -> tl.tensor:
    """The share of the blur's taps that fall inside the image."""
    return tl.where((place == 0) | (place == size - 1), 0.75, 1.0)


@triton.jit(do_not_specialize=["noise_stride", "height", "width", "strip_rows"])
def finish_kernel(
    products: tl.tensor,  # [N, H, W, K], or with UPSAMPLE [N, H + 2, W + 2, K]
    y: tl.tensor,
    moments: tl.tensor,
    noise: tl.tensor,
    noise_stride: tl.tensor,
    strength: tl.tensor,
    strength_gain: tl.tensor,
    bias: tl.tensor,
    bias_gain: tl.tensor,
    slope: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    strip_rows: tl.tensor,
    UPSAMPLE: tl.constexpr,
    BLUR: tl.constexpr,
    BIAS_BEFORE_BLUR: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Walks down a strip. The vertical filter is a cascade of two-tap sums, whose state stays in registers."""
    channel_blocks, strips_across = tl.cdiv(channels, BLOCK_CHANNELS), tl.cdiv(width, BLOCK_COLUMNS)
    sample, tile = tl.program_id(1).to(tl.int64), tl.program_id(0) // channel_blocks
    channel = tl.program_id(0) % channel_blocks * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    column = tile % strips_across * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    top = tile // strips_across * strip_rows
    rows, inside = tl.minimum(strip_rows, height - top), column < width
    mask = inside[:, None] & (channel < channels)[None, :]
    MARGIN: tl.constexpr = 2 if UPSAMPLE else 0
    pitch = (width + MARGIN) * channels
    products += sample * (height + MARGIN) * pitch + column[:, None] * channels + channel[None, :]
    y += sample * height * width * channels
    strengths = load_vector(strength, strength_gain, channel, channels)
    biases = load_vector(bias, bias_gain, channel, channels)
    if BIAS_BEFORE_BLUR:
        biases *= _blur_cover(column, width)[:, None]

    mean = tl.zeros((BLOCK_COLUMNS, BLOCK_CHANNELS), tl.float32)
    squares, last, last_box, last_pair = mean, mean, mean, mean
    if UPSAMPLE:
        last = _filtered_row(products + top * pitch, mask, column, width, channels, BLUR)
    if BLUR:
        above = _filtered_row(products + (top - 1) * pitch, mask & (top > 0), column, width, channels, BLUR)
        below = _filtered_row(products + (top + 1) * pitch, mask, column, width, channels, BLUR)
        last_box = last + below
        last_pair = tl.where(top > 0, above + last, 0.0) + last_box
        last = below
    for step in range(rows):
        row = top + step
        if BLUR:
            more = row + 1 < height
            line = _filtered_row(products + (row + 2) * pitch, mask & more, column, width, channels, BLUR)
            box = tl.where(more, last + line, 0.0)
            pair = last_box + box
            values = (last_pair + pair) * 0.0625
            last, last_box, last_pair = line, box, pair
        elif UPSAMPLE:
            line = _filtered_row(products + (row + 1) * pitch, mask, column, width, channels, BLUR)
            values = last + line
            last = line
        else:
            values = tl.load(products + row * pitch, mask, 0.0).to(tl.float32)
        values += biases * _blur_cover(row, height) if BIAS_BEFORE_BLUR else biases
        values = activate_and_store(
            values, y, noise, sample * noise_stride, strengths, slope, row * width + column, inside, channel, channels
        )
        change = values - mean  # Welford's update
        mean += change * (1.0 / (step + 1))
        squares += change * (values - mean)
    tiles = tl.num_programs(0) // channel_blocks
    store_moments(moments, sample * tiles + tile, mean, squares, rows, inside, channel, channels)
