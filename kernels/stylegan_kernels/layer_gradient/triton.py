"""The way back through a layer in Triton: a pass that sums, a small one that merges, and a pass that writes.

The reference explains the arithmetic. Tiles hold every channel of their pixels, as a pixel norm and the noise need.
"""

import triton
import triton.language as tl

from stylegan_kernels.deferred_triton import empty, inverse_length, kernel_inputs, whole_pixel_tile
from stylegan_kernels.launching import launch
from stylegan_kernels.layer.adain import load_style, style_rows
from stylegan_kernels.layer.epilogue import blur_cover, load_vector
from stylegan_kernels.layer_gradient.call import GradientCall, LayerGradient, Scaled

TILES_PER_PROGRAM = 16  # leaves the merge a few thousand sums, and a 1024 px map enough programs


def run(call: GradientCall) -> LayerGradient:
    options, raw = call.options, kernel_inputs(call.y)[0]
    onward, (batch, height, width, channels) = call.onward.values.permute(0, 2, 3, 1).contiguous(), raw.shape
    norm = call.y.norm.float().contiguous() if options.instance_norm and call.y.norm is not None else None
    unit = None if call.onward.unit is None else call.onward.unit.float().contiguous()
    pixels, block = height * width, whole_pixel_tile(channels, paired=True)
    span = min(TILES_PER_PROGRAM, triton.cdiv(pixels, block[0])) * block[0]
    parts, warps = triton.cdiv(pixels, span), min(16, max(4, block[1] // 128))

    new_unit, sums, terms = None if unit is None else empty(raw, batch), None, None
    style = None if call.style is None else empty(raw, batch, 2 * channels)
    normed = norm is not None or options.pixel_norm or style is not None
    if normed or unit is not None:
        sums, terms = empty(raw, batch, parts, 3, channels), empty(raw, batch, 3, channels)
        launch(gradient_sums_kernel, parts, batch)(
            raw if normed else None, onward, norm, sums, pixels, span, channels, options.pixel_norm, *block,
            num_warps=warps,
        )  # fmt: skip
        launch(gradient_terms_kernel, batch)(
            sums, norm, *style_rows(call.style), float(options.style_base), unit, terms, style, new_unit,
            parts, pixels, channels, *block, num_warps=warps,
        )  # fmt: skip

    values = empty(raw, *raw.shape, dtype=call.dtype)
    noise = None if call.noise is None else call.noise.float().contiguous()
    weight_sums = empty(raw, batch, parts, 2, channels) if call.for_weights else None
    strength, at_noise = (
        call.noise_strength,
        None if call.noise_strength is None else empty(raw, batch, 1, height, width),
    )
    launch(gradient_kernel, parts, batch)(
        raw, onward, norm, terms, new_unit, noise, pixels if noise is not None and len(noise) > 1 else 0,
        *((None, 0.0) if strength is None else (strength.dense(), float(strength.gain))), float(options.slope),
        values, weight_sums, at_noise, height, width, span, channels,
        options.pixel_norm, call.for_weights and options.weakens_bias, *block, num_warps=2 * warps,
        maxnreg=max(64, 512 // warps),  # left to itself, ptxas spills to fit one more block
    )  # fmt: skip
    weights = None if weight_sums is None else weight_sums.sum(1)
    return LayerGradient(Scaled(values.permute(0, 3, 1, 2), new_unit), style, weights, at_noise)


@triton.jit
def _load_row(
    rows: tl.tensor, row: tl.tensor, channel: tl.tensor, channels: tl.tensor, ABSENT: tl.constexpr
) -> tl.tensor:
    values = tl.full(channel.shape, ABSENT, tl.float32)
    if rows is not None:
        values = tl.load(rows + row * channels + channel, channel < channels, 0.0)
    return values


@triton.jit(do_not_specialize=["pixels", "span"])
def gradient_sums_kernel(
    raw: tl.tensor,  # None if only the squares matter
    onward: tl.tensor,
    norm: tl.tensor,
    sums: tl.tensor,  # [N, parts, 3, K]: of the gradient times the centred map, of the gradient, and of its square
    pixels: tl.tensor,
    span: tl.tensor,
    channels: tl.tensor,
    PIXEL_NORM: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    part, sample, channel = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK_CHANNELS)
    real, start = channel < channels, sample * pixels * channels
    mean = _load_row(norm, 2 * sample, channel, channels, 0.0)[None, :]
    along = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    level, squares = along, along
    for first in range(part * span, tl.minimum(part * span + span, pixels), BLOCK_PIXELS):
        pixel = (first + tl.arange(0, BLOCK_PIXELS))[:, None]
        at, mask = pixel * channels + channel[None, :], (pixel < pixels) & real[None, :]
        gradient = tl.load(onward + start + at, mask, 0.0).to(tl.float32)
        if raw is not None:
            x = tl.load(raw + start + at, mask, 0.0).to(tl.float32)
            level += gradient
            if PIXEL_NORM:
                gradient *= inverse_length(x, channels)
            along += gradient * (x - mean)
        squares += gradient * gradient
    sums += (sample * tl.num_programs(0) + part) * 3 * channels + channel
    tl.store(sums, tl.sum(along, 0), real)
    tl.store(sums + channels, tl.sum(level, 0), real)
    tl.store(sums + 2 * channels, tl.sum(squares, 0), real)


@triton.jit(do_not_specialize=["style_stride", "parts", "pixels"])
def gradient_terms_kernel(
    sums: tl.tensor,
    norm: tl.tensor,
    style: tl.tensor,
    style_stride: tl.tensor,
    style_base: tl.tensor,
    unit: tl.tensor,
    terms: tl.tensor,  # [N, 3, K]: in the new unit, the factors of the gradient and the centred map, and a constant
    at_style: tl.tensor,
    new_unit: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    BLOCK_PARTS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    sample, channel = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_CHANNELS)
    real = channel < channels
    sums += sample * parts * 3 * channels + channel[None, :]
    alongs = tl.zeros((BLOCK_PARTS, BLOCK_CHANNELS), tl.float32)
    levels, squares = alongs, alongs
    for first in range(0, parts, BLOCK_PARTS):
        part = (first + tl.arange(0, BLOCK_PARTS))[:, None]
        at, mask = sums + part * 3 * channels, (part < parts) & real[None, :]
        alongs += tl.load(at, mask, 0.0)
        levels += tl.load(at + channels, mask, 0.0)
        squares += tl.load(at + 2 * channels, mask, 0.0)
    inverse = _load_row(norm, 2 * sample + 1, channel, channels, 1.0)
    along, level = tl.sum(alongs, 0) * inverse, tl.sum(levels, 0)
    factor = load_style(style, sample * style_stride, channel, channels, style_base, 1.0)[0] * inverse
    old = 1.0
    if unit is not None:
        old = tl.load(unit + sample)
        size = tl.sqrt_rn(tl.sum(factor * factor * tl.sum(squares, 0)) / pixels / channels)
        tl.store(new_unit + sample, old * size)
        factor /= tl.where(size == 0, 1.0, size)
    if at_style is not None:
        tl.store(at_style + sample * 2 * channels + channel, along * old, real)
        tl.store(at_style + (sample * 2 + 1) * channels + channel, level * old, real)
    terms += sample * 3 * channels + channel
    tl.store(terms, factor, real)
    tl.store(terms + channels, factor * (along / pixels) * inverse, real)
    tl.store(terms + 2 * channels, factor * (level / pixels), real)


@triton.jit(do_not_specialize=["noise_stride", "height", "width", "span"])
def gradient_kernel(
    raw: tl.tensor,
    onward: tl.tensor,
    norm: tl.tensor,
    terms: tl.tensor,
    unit: tl.tensor,
    noise: tl.tensor,
    noise_stride: tl.tensor,
    strength: tl.tensor,
    strength_gain: tl.tensor,
    leak: tl.tensor,
    values: tl.tensor,
    weight_sums: tl.tensor,  # [N, parts, 2, K]
    at_noise: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    span: tl.tensor,
    channels: tl.tensor,
    PIXEL_NORM: tl.constexpr,
    WEAK_BIAS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    part, sample, channel = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK_CHANNELS)
    real, pixels = channel < channels, height * width
    start, scale = sample * pixels * channels, 1.0
    if unit is not None:
        scale = tl.load(unit + sample)
    factor = _load_row(terms, 3 * sample, channel, channels, 1.0)[None, :]
    if norm is not None:
        mean = _load_row(norm, 2 * sample, channel, channels, 0.0)[None, :]
        along = _load_row(terms, 3 * sample + 1, channel, channels, 0.0)[None, :]
        level = _load_row(terms, 3 * sample + 2, channel, channels, 0.0)[None, :]
    strengths = load_vector(strength, strength_gain, channel, channels)
    at_bias = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    at_strength = at_bias
    for first in range(part * span, tl.minimum(part * span + span, pixels), BLOCK_PIXELS):
        pixel = first + tl.arange(0, BLOCK_PIXELS)
        inside = pixel < pixels
        at, mask = pixel[:, None] * channels + channel[None, :], inside[:, None] & real[None, :]
        x = tl.load(raw + start + at, mask, 0.0).to(tl.float32)
        gradient = tl.load(onward + start + at, mask, 0.0).to(tl.float32) * factor
        if norm is not None:
            gradient = tl.where(mask, gradient - (x - mean) * along - level, 0.0)
        if PIXEL_NORM:
            inverse = inverse_length(x, channels)
            normed = x * inverse
            gradient = (gradient - normed * (tl.sum(gradient * normed, 1) / channels)[:, None]) * inverse
        gradient = tl.where(x > 0, gradient, gradient * leak)
        tl.store(values + start + at, gradient.to(values.dtype.element_ty), mask)
        if at_noise is not None:
            tl.store(at_noise + sample * pixels + pixel, tl.sum(gradient * strengths, 1) * scale, inside)
        if noise is not None:
            at_strength += gradient * tl.load(noise + sample * noise_stride + pixel, inside, 0.0)[:, None]
        if WEAK_BIAS:
            gradient *= (blur_cover(pixel // width, height) * blur_cover(pixel % width, width))[:, None]
        if weight_sums is not None:
            at_bias += gradient
    if weight_sums is not None:
        weight_sums += (sample * tl.num_programs(0) + part) * 2 * channels + channel
        tl.store(weight_sums, tl.sum(at_bias, 0) * scale, real)
        tl.store(weight_sums + channels, tl.sum(at_strength, 0) * scale, real)
