"""Triton passes that prepare a convolution's two operands.

With `split`, each operand is the sum of two float16 terms, high and low. Activations are laid out as
(high, low, high) along the channels and weights as (high, high, low), so an ordinary float16 convolution
over three times the channels adds up the three products that matter.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.deferred_triton import (
    empty,
    kernel_inputs,
    load_pair,
    secant_inputs,
    whole_pixel_tile,
    with_slope,
)
from stylegan_kernels.launching import launch
from stylegan_kernels.weights import Weight


def real_activation(x: Deferred, dtype: torch.dtype, *, split: bool = False, aligned: bool = False) -> list[Tensor]:
    """[N, H, W, C] with nothing left deferred, and the same of the slope if there is one. They may be the raw maps.

    With `aligned`, channels of zeros make up a multiple of eight, so that a convolution loads 16 bytes at a time.
    """
    (raw, affine), secant = kernel_inputs(x), secant_inputs(x)
    raws = [raw] if secant[0] is None else [raw, secant[0]]
    batch, height, width, channels = raw.shape
    padded = channels + -channels % 8 * aligned
    if x.is_bare and raw.dtype == dtype and not split and padded == channels:
        return raws
    reals = [empty(raw, batch, height, width, padded * (3 if split else 1), dtype=dtype) for _ in raws]
    block_pixels, block_channels = whole_pixel_tile(padded, x.secant is not None)
    launch(apply_kernel, triton.cdiv(height * width, block_pixels), batch)(
        raw, affine, *secant, *with_slope(reals), height * width, channels, padded,
        x.pixel_norm, split, block_pixels, block_channels, num_warps=8,
        maxnreg=255 if channels % 16 else None,  # odd widths would spill to fit one more block
    )  # fmt: skip
    return reals


def packed_weight(weight: Weight, x: Tensor, *, split: bool = False, fragments: bool = False) -> Tensor:
    """The effective weight as [K, 9, C] for the operand `x`; with `fragments`, in the order of csrc/tiles.cuh.

    Float32 is laid out as [9, C, K]: off the tensor cores, neighbouring lanes read neighbouring outputs.
    """
    view = weight.view
    outputs, inputs = view.shape[:2]
    packed, padded = empty(view, outputs, 9, x.shape[3], dtype=x.dtype), x.shape[3] // (3 if split else 1)
    launch(pack_kernel, triton.cdiv(inputs, 32), triton.cdiv(outputs, 16))(
        view, packed, float(weight.gain), *view.stride(), outputs, inputs, padded,
        weight.flip, split, fragments, 16, 32,
    )  # fmt: skip
    return packed


@triton.jit
def _store_terms(
    pointers: tl.tensor, values: tl.tensor, mask: tl.tensor, channels: tl.tensor, SPLIT: tl.constexpr, LOW: tl.constexpr
) -> None:
    """`LOW` is the place of the low term among the three."""
    high = values.to(pointers.dtype.element_ty)
    tl.store(pointers, high, mask)
    if SPLIT:
        tl.store(pointers + LOW * channels, (values - high.to(tl.float32)).to(high.dtype), mask)
        tl.store(pointers + (3 - LOW) * channels, high, mask)


@triton.jit(do_not_specialize=["pixels"])
def apply_kernel(
    raw: tl.tensor,
    affine: tl.tensor,
    raw_slope: tl.tensor,
    affine_slope: tl.tensor,
    steps: tl.tensor,
    real: tl.tensor,
    real_slope: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    padded: tl.tensor,
    PIXEL_NORM: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    sample = tl.program_id(1).to(tl.int64)
    pixel, channel = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS), tl.arange(0, BLOCK_CHANNELS)
    place, inside = (sample * pixels + pixel)[:, None], pixel < pixels
    at = place * channels + channel[None, :]
    x, slope = load_pair(raw, affine, raw_slope, affine_slope, steps, at, inside, sample, channel, channels, PIXEL_NORM)
    at, mask = place * padded * (3 if SPLIT else 1) + channel[None, :], inside[:, None] & (channel < padded)[None, :]
    _store_terms(real + at, x, mask, padded, SPLIT, 1)
    if steps is not None:
        _store_terms(real_slope + at, slope, mask, padded, SPLIT, 1)


@triton.jit
def load_taps(
    stored: tl.tensor,
    mask: tl.tensor,
    gain: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    FLIP: tl.constexpr,
) -> tl.tuple:
    """All nine at once: in most layouts they share their cache lines."""
    taps: tl.tuple = ()
    for tap in tl.static_range(9):
        at = 8 - tap if FLIP else tap
        taps += (tl.load(stored + at // 3 * row_stride + at % 3 * column_stride, mask, 0.0).to(tl.float32) * gain,)
    return taps


@triton.jit
def pack_kernel(
    stored: tl.tensor,
    packed: tl.tensor,
    gain: tl.tensor,
    output_stride: tl.tensor,
    input_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    padded: tl.tensor,
    FLIP: tl.constexpr,
    SPLIT: tl.constexpr,
    FRAGMENTS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
) -> None:
    c = (tl.program_id(0) * BLOCK_INPUTS + tl.arange(0, BLOCK_INPUTS))[None, :]
    k = (tl.program_id(1) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS))[:, None]
    mask = (k < outputs) & (c < inputs)
    taps = load_taps(stored + k * output_stride + c * input_stride, mask, gain, row_stride, column_stride, FLIP)
    for tap in tl.static_range(9):
        if FRAGMENTS:
            # [K/16, 9, C/16, lane, 8]. Columns are dealt so that a lane ends with four adjacent output channels.
            lane = (k % 16 // 4 * 2 + k % 2) * 4 + c % 8 // 2
            slot = k % 4 // 2 * 4 + c % 16 // 8 * 2 + c % 2
            at = (((k // 16 * 9 + tap) * (inputs // 16) + c // 16) * 32 + lane) * 8 + slot
        elif packed.dtype.element_ty == tl.float32:
            at = (tap * padded + c) * outputs + k
        else:
            at = (k * 9 + tap) * padded * (3 if SPLIT else 1) + c
        _store_terms(packed + at, taps[tap], (k < outputs) & (c < padded), padded, SPLIT, 2)
