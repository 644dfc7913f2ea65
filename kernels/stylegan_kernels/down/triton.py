"""The downsampling layer in Triton, for any shape: one pass for the blur and the mean, then a strided product."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.deferred_triton import empty
from stylegan_kernels.launching import launch
from stylegan_kernels.layer.epilogue import strip_height
from stylegan_kernels.layer.operands import real_activation
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.layer.triton import convolve

_STRIP_VALUES = 1024  # in one row of a program's strip


def run(call: LayerCall) -> Deferred:
    batch, outputs, height, width = call.output_shape
    y = empty(call.x.raw, batch, height // 2, width // 2, outputs, dtype=call.dtype)
    return convolve([filtered(call.x, call.options.blur, call.dtype)], None, [y], call, strided=True)


def filtered(x: Deferred, blur: bool, dtype: torch.dtype) -> Tensor:
    """[N, H + 1, W + 1, C]: what the stride-2 convolution reads."""
    (real,) = real_activation(x, x.raw.dtype if x.is_bare else torch.float32)
    batch, height, width, channels = real.shape
    result, strip_rows = empty(real, batch, height + 1, width + 1, channels, dtype=dtype), strip_height(height)
    programs = triton.cdiv((width + 1) * channels, _STRIP_VALUES) * triton.cdiv(height + 1, strip_rows)
    launch(filter_kernel, programs, batch)(real, result, height, width, strip_rows, channels, blur, _STRIP_VALUES)
    return result


@triton.jit
def _shifted(row: tl.tensor, place: tl.tensor, length: tl.tensor, present: tl.tensor) -> tl.tensor:
    return tl.load(row + place, present & (place >= 0) & (place < length), 0.0).to(tl.float32)


@triton.jit
def _summed_row(
    x: tl.tensor,
    row: tl.tensor,
    height: tl.tensor,
    place: tl.tensor,
    length: tl.tensor,
    CHANNELS: tl.constexpr,
    BLUR: tl.constexpr,
) -> tl.tensor:
    """Each pixel of a row plus the one before it, or with `BLUR` the same of the blurred row (times 4)."""
    x, present = x + row * length, (row >= 0) & (row < height)
    left, right = _shifted(x, place - CHANNELS, length, present), _shifted(x, place, length, present)
    total = left + right
    if BLUR:
        # The convolution pads the blurred map with zeros: nothing of the blur spills past the border.
        before = _shifted(x, place - 2 * CHANNELS, length, present) + left + total
        after = _shifted(x, place + CHANNELS, length, present) + right + total
        total = tl.where(place >= CHANNELS, before, 0.0) + tl.where(place < length, after, 0.0)
    return total


@triton.jit(do_not_specialize=["height", "width", "strip_rows"])
def filter_kernel(
    x: tl.tensor,  # [N, H, W, C]
    filtered: tl.tensor,  # [N, H + 1, W + 1, C]
    height: tl.tensor,
    width: tl.tensor,
    strip_rows: tl.tensor,
    CHANNELS: tl.constexpr,
    BLUR: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Walks down a strip of flat rows. The vertical filter is a cascade of two-tap sums, kept in registers."""
    length, pitch = width * CHANNELS, (width + 1) * CHANNELS
    strips_across, sample = tl.cdiv(pitch, BLOCK), tl.program_id(1).to(tl.int64)
    place = tl.program_id(0) % strips_across * BLOCK + tl.arange(0, BLOCK)
    top = tl.program_id(0) // strips_across * strip_rows
    x += sample * height * length
    filtered += sample * (height + 1) * pitch + place

    last = _summed_row(x, top - 1, height, place, length, CHANNELS, BLUR)
    last_pair, last_blurred = last, last
    if BLUR:
        above = _summed_row(x, top - 2, height, place, length, CHANNELS, BLUR) + last
        line = _summed_row(x, top, height, place, length, CHANNELS, BLUR)
        last_pair = last + line
        last_blurred = tl.where(top > 0, above + last_pair, 0.0)
        last = line
    for row in range(top, tl.minimum(top + strip_rows, height + 1)):
        line = _summed_row(x, row + 1 if BLUR else row, height, place, length, CHANNELS, BLUR)
        pair = last + line
        if BLUR:
            blurred = tl.where(row < height, last_pair + pair, 0.0)
            values = (last_blurred + blurred) * (1.0 / 64)
            last_pair, last_blurred = pair, blurred
        else:
            values = pair * 0.25
        last = line
        tl.store(filtered + row * pitch, values.to(filtered.dtype.element_ty), place < pitch)
