"""toRGB in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.deferred_triton import empty, kernel_inputs, load_pair, secant_inputs, whole_pixel_tile
from stylegan_kernels.launching import launch
from stylegan_kernels.weights import Weight


def run(x: Deferred, weight: Weight, bias: Weight, uint8: bool) -> tuple[Tensor, Tensor]:
    (raw, affine), paired = kernel_inputs(x), x.secant is not None
    (batch, height, width, channels), colours = raw.shape, weight.view.shape[0]
    if uint8:
        images = empty(raw, batch, height, width, colours, dtype=torch.uint8)
    else:
        images = empty(raw, batch, colours * (1 + paired), height, width)
    risk = x.risk().float()
    block_pixels, block_channels = whole_pixel_tile(channels, paired)
    launch(rgb_kernel, triton.cdiv(height * width, block_pixels), batch)(
        raw, affine, *secant_inputs(x), weight.dense(), float(weight.gain), bias.dense(), float(bias.gain),
        images, risk, height * width, channels, colours, x.pixel_norm, block_pixels, block_channels,
        maxnreg=128,  # with no limit, ptxas spills on sm_80 to fit one more block
    )  # fmt: skip
    return images, risk


@triton.jit
def rgb_kernel(
    raw: tl.tensor,
    affine: tl.tensor,
    raw_slope: tl.tensor,
    affine_slope: tl.tensor,
    steps: tl.tensor,
    weight: tl.tensor,
    weight_gain: tl.tensor,
    bias: tl.tensor,
    bias_gain: tl.tensor,
    images: tl.tensor,
    risk: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    COLOURS: tl.constexpr,
    PIXEL_NORM: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    sample = tl.program_id(1).to(tl.int64)
    pixel, channel = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS), tl.arange(0, BLOCK_CHANNELS)
    inside = pixel < pixels
    at = sample * pixels * channels + pixel[:, None] * channels + channel[None, :]
    x, slope = load_pair(raw, affine, raw_slope, affine_slope, steps, at, inside, sample, channel, channels, PIXEL_NORM)
    images += sample * pixels * COLOURS * (1 if steps is None else 2)
    finite = inside
    for colour in tl.static_range(COLOURS):
        row = tl.load(weight + colour * channels + channel, channel < channels, 0.0) * weight_gain
        value = tl.sum(x * row[None, :], 1) + tl.load(bias + colour) * bias_gain
        finite &= tl.abs(value) < float("inf")
        if images.dtype.element_ty == tl.uint8:
            level = tl.minimum(tl.maximum(value * 127.5 + 128.0, 0.0), 255.0)
            tl.store(images + pixel * COLOURS + colour, level.to(tl.uint8), inside)
        else:
            tl.store(images + colour * pixels + pixel, value, inside)
        if steps is not None:
            value = tl.sum(slope * row[None, :], 1)
            finite &= tl.abs(value) < float("inf")
            tl.store(images + (COLOURS + colour) * pixels + pixel, value, inside)
    # Every writer stores the same value, so the race is harmless.
    tl.store(risk + sample + tl.zeros_like(pixel), float("inf"), inside & ~finite)
