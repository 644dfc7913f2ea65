"""What follows the convolution in Triton: the upsampling filters, noise, bias, leaky ReLU and statistics."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred_triton import steps_of, with_slope
from stylegan_kernels.launching import launch
from stylegan_kernels.layer.adain import empty_moments, store_moment_slopes, store_moments
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.secant_triton import leaky_relu_slope, times_slope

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


def strip_height(height: int) -> int:
    """A filter's strip reads three rows more than it writes, so it is as tall as leaves enough programs."""
    return min(max(height // 8, 4), 16)


def finish(products: list[Tensor], ys: list[Tensor], call: LayerCall) -> Tensor | None:
    """Fills the maps `ys` [N, H, W, K] from a bare convolution's results, and returns the tiles' moments."""
    batch, height, width, channels = ys[0].shape
    padded, values = triton.next_power_of_2(channels), _STRIP_VALUES // call.points
    block_columns = min(triton.next_power_of_2(width), values // min(padded, 64))
    block_channels = min(padded, values // block_columns)
    strip_rows = strip_height(height)
    tiles = triton.cdiv(width, block_columns) * triton.cdiv(height, strip_rows)
    moments, options = empty_moments(call, tiles), call.options
    launch(finish_kernel, tiles * triton.cdiv(channels, block_channels), batch)(
        *with_slope(products), *with_slope(ys), steps_of(call.x), moments, *epilogue_of(call),
        height, width, channels, strip_rows,
        options.upsample, options.blurs, options.weakens_bias, block_columns, block_channels,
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
def store_tile(
    values: tl.tensor, y: tl.tensor, pixel: tl.tensor, inside: tl.tensor, channel: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    """Returns what was stored, rounded as it was: the statistics must be those of the next layer's input."""
    rounded = values.to(y.dtype.element_ty)
    tl.store(y + pixel[:, None] * channels + channel[None, :], rounded, inside[:, None] & (channel < channels)[None, :])
    return rounded.to(tl.float32)


@triton.jit
def leaky_relu(values: tl.tensor, leak: tl.tensor) -> tl.tensor:
    return tl.maximum(values, values * leak)


@triton.jit
def activated(
    total: tl.tensor,
    slope: tl.tensor,
    step: tl.tensor,
    noise: tl.tensor,
    noise_start: tl.tensor,
    pixel: tl.tensor,
    inside: tl.tensor,
    strengths: tl.tensor,
    leak: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """A biased tile and its slope, after the noise and the leaky ReLU. With no `step`, the slope is passed over."""
    if noise is not None:
        total += tl.load(noise + noise_start + pixel, inside, 0.0)[:, None] * strengths
    if step is not None:
        slope = leaky_relu_slope(total, slope, step, leak)
    return leaky_relu(total, leak), slope


@triton.jit
def store_with_moments(
    total: tl.tensor,
    slope: tl.tensor,
    step: tl.tensor,
    y: tl.tensor,
    y_slope: tl.tensor,
    start: tl.tensor,
    pixel: tl.tensor,
    inside: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
    moments: tl.tensor,
    sample: tl.tensor,
    tile: tl.tensor,
    tiles: tl.tensor,
) -> None:
    total = store_tile(total, y + start, pixel, inside, channel, channels)
    if step is not None:
        slope = store_tile(slope, y_slope + start, pixel, inside, channel, channels)
    if moments is not None:
        at = sample * (1 if step is None else 2) * tiles + tile
        store_moments(moments, at, total, 0.0, 1, inside, channel, channels)
        if step is not None:
            store_moment_slopes(moments, at + tiles, total, slope, 0.0, step, 1, inside, channel, channels)


@triton.jit
def _filtered_row(
    pointers: tl.tensor, mask: tl.tensor, column: tl.tensor, width: tl.tensor, channels: tl.tensor, BLUR: tl.constexpr
) -> tl.tensor:
    """One row of the transposed convolution, box-summed along itself and, with `BLUR`, blurred (times 4).

    Together they are the filter [1, 3, 3, 1]. At the border, the blur's zero padding makes it [0, 2, 3, 1].
    """
    here, right = tl.load(pointers, mask, 0.0).to(tl.float32), tl.load(pointers + channels, mask, 0.0).to(tl.float32)
    if BLUR:
        has_before, has_after = (column > 0)[:, None], (column < width - 1)[:, None]
        before = tl.load(pointers - channels, mask & has_before, 0.0).to(tl.float32)
        after = tl.load(pointers + 2 * channels, mask & has_after, 0.0).to(tl.float32)
        row = before + after + here * tl.where(has_before, 3.0, 2.0) + right * tl.where(has_after, 3.0, 2.0)
    else:
        row = here + right
    return row


@triton.jit
def blur_cover(place: tl.tensor, size: tl.tensor) -> tl.tensor:
    """The share of the blur's taps that fall inside the image."""
    return tl.where((place == 0) | (place == size - 1), 0.75, 1.0)


@triton.jit
def _next_row(
    products: tl.tensor,
    state: tl.tuple,
    row: tl.tensor,
    height: tl.tensor,
    pitch: tl.tensor,
    mask: tl.tensor,
    column: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    UPSAMPLE: tl.constexpr,
    BLUR: tl.constexpr,
) -> tuple[tl.tensor, tuple[tl.tensor, tl.tensor, tl.tensor]]:
    """The state is what the rows read so far add to this row and the next two. A few calls before a strip fill it."""
    if BLUR:
        read = row + 2
        inside = mask & ((read >= 0) & (read <= height))
        line = _filtered_row(products + read * pitch, inside, column, width, channels, BLUR)
        values = state[0] + line * 0.0625
        above, here = tl.where(read == height, 0.125, 0.1875), tl.where(read == 0, 0.125, 0.1875)
        state = state[1] + line * above, state[2] + line * here, line * 0.0625
    elif UPSAMPLE:
        line = _filtered_row(products + (row + 1) * pitch, mask, column, width, channels, BLUR)
        values, state = state[0] + line, (line, state[1], state[2])
    else:
        values = tl.load(products + row * pitch, mask, 0.0).to(tl.float32)
    return values, state


@triton.jit(do_not_specialize=["noise_stride", "height", "width", "strip_rows"])
def finish_kernel(
    products: tl.tensor,  # [N, H, W, K], or with UPSAMPLE [N, H + 2, W + 2, K]
    products_slope: tl.tensor,
    y: tl.tensor,
    y_slope: tl.tensor,
    steps: tl.tensor,
    moments: tl.tensor,
    noise: tl.tensor,
    noise_stride: tl.tensor,
    strength: tl.tensor,
    strength_gain: tl.tensor,
    bias: tl.tensor,
    bias_gain: tl.tensor,
    leak: tl.tensor,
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
    """Walks down a strip, with the filter's state and the statistics in registers."""
    channel_blocks, strips_across = tl.cdiv(channels, BLOCK_CHANNELS), tl.cdiv(width, BLOCK_COLUMNS)
    sample, tile = tl.program_id(1).to(tl.int64), tl.program_id(0) // channel_blocks
    channel = tl.program_id(0) % channel_blocks * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    column = tile % strips_across * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    top = tile // strips_across * strip_rows
    rows, inside = tl.minimum(strip_rows, height - top), column < width
    mask = inside[:, None] & (channel < channels)[None, :]
    MARGIN: tl.constexpr = 2 if UPSAMPLE else 0
    pitch, start = (width + MARGIN) * channels, sample * height * width * channels
    source = sample * (height + MARGIN) * pitch + column[:, None] * channels + channel[None, :]
    strengths = load_vector(strength, strength_gain, channel, channels)
    biases = load_vector(bias, bias_gain, channel, channels)
    if BIAS_BEFORE_BLUR:
        biases *= blur_cover(column, width)[:, None]

    mean = tl.zeros(mask.shape, tl.float32)
    squares, mean_slope, square_slopes = mean, mean, mean
    state, slope_state = (mean, mean, mean), (mean, mean, mean)
    products += source
    if steps is not None:
        step = tl.load(steps + sample)
        products_slope += source
    for early in tl.static_range(-3 if BLUR else -1 if UPSAMPLE else 0, 0):
        _, state = _next_row(products, state, top + early, height, pitch, mask, column, width, channels, UPSAMPLE, BLUR)
        if steps is not None:
            _, slope_state = _next_row(
                products_slope, slope_state, top + early, height, pitch, mask, column, width, channels, UPSAMPLE, BLUR
            )
    for row in range(top, top + rows):
        pixel = row * width + column
        x, state = _next_row(products, state, row, height, pitch, mask, column, width, channels, UPSAMPLE, BLUR)
        x += biases * blur_cover(row, height) if BIAS_BEFORE_BLUR else biases
        if noise is not None:
            x += tl.load(noise + sample * noise_stride + pixel, inside, 0.0)[:, None] * strengths
        if steps is not None:
            slope, slope_state = _next_row(
                products_slope, slope_state, row, height, pitch, mask, column, width, channels, UPSAMPLE, BLUR
            )
            slope = store_tile(
                leaky_relu_slope(x, slope, step, leak), y_slope + start, pixel, inside, channel, channels
            )
        x = store_tile(leaky_relu(x, leak), y + start, pixel, inside, channel, channels)
        share, change = 1.0 / (row - top + 1), x - mean  # Welford's update
        mean += change * share
        squares += change * change * (1 - share)
        if steps is not None:
            change_slope = slope - mean_slope
            mean_slope += change_slope * share
            square_slopes += times_slope(change, change_slope, change, change_slope, step) * (1 - share)
    if moments is not None:
        tiles = tl.num_programs(0) // channel_blocks
        at = sample * (1 if steps is None else 2) * tiles + tile
        store_moments(moments, at, mean, squares, rows, inside, channel, channels)
        if steps is not None:
            store_moment_slopes(
                moments, at + tiles, mean, mean_slope, square_slopes, step, rows, inside, channel, channels
            )
