"""The synthesis layer in Triton, for any shape: an implicit matrix product, and the passes around it.

conv(up(x)) is a stride-2 transposed convolution followed by a 2x2 box sum. Along one axis that convolution is
t[2j] = w0 x[j - 1] + w2 x[j] and t[2j + 1] = w1 x[j], so its four phases take nine products for each input
pixel, where the plain form takes thirty-six. The box sum joins the blur in the finishing pass.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.deferred_triton import empty, kernel_inputs, load_activation
from stylegan_kernels.layer.adain import defer_adain, store_moments
from stylegan_kernels.layer.epilogue import activate_and_store, epilogue_of, finish, load_vector
from stylegan_kernels.layer.operands import packed_weight, real_activation
from stylegan_kernels.layer.options import LayerCall

# Up to this width a layer is bound by memory, and AdaIN is applied as each tap is loaded. Wider layers apply it
# once, in a pass of its own, which leaves the product's loads asynchronous.
MAX_THIN_CHANNELS = 64
# Smaller maps would waste much of a tile, so their tiles run on from one sample into the next.
MIN_OWN_TILES_PIXELS = 256
ENOUGH_PROGRAMS = 128  # to occupy a large GPU


class Tile(NamedTuple):
    positions: int
    outputs: int
    inputs: int
    warps: int
    stages: int


def choose_tile(positions: int, inputs: int, outputs: int, dtype: torch.dtype, thin: bool) -> Tile:
    """`positions` counts the whole batch. Every tile fits the 99 KB of shared memory of compute capability 8.6."""
    all_inputs, all_outputs = (max(16, triton.next_power_of_2(size)) for size in (inputs, outputs))
    if dtype == torch.float32:
        return Tile(64, min(all_outputs, 64), 16, 4, 3)
    if thin:
        return Tile(128 if all_inputs <= 32 else 64, min(all_outputs, 64), all_inputs, 4, 2)
    for tile in (Tile(128, 128, 64, 4, 3), Tile(128, 64, 64, 4, 3), Tile(64, 64, 64, 4, 4)):
        programs = triton.cdiv(positions, tile.positions) * triton.cdiv(outputs, tile.outputs)
        if tile.outputs <= all_outputs and programs >= ENOUGH_PROGRAMS:
            return tile._replace(inputs=min(all_inputs, tile.inputs))
    return Tile(32, 16, min(all_inputs, 128), 2, 4)


def run(call: LayerCall) -> Deferred:
    batch, outputs, height, width = call.output_shape
    y = empty(call.x.raw, batch, height, width, outputs, dtype=call.dtype)
    if call.weight is None:
        return defer_adain(y, finish(real_activation(call.x, torch.float32), y, call), call)
    if _is_thin(call, call.x.raw.shape[2] * call.x.raw.shape[3]):
        return convolve(*kernel_inputs(call.x), y, call)
    return convolve(real_activation(call.x, _operand_dtype(call), split=call.split), None, y, call)


def _operand_dtype(call: LayerCall) -> torch.dtype:
    return torch.float16 if call.split else call.dtype


def _is_thin(call: LayerCall, pixels: int) -> bool:
    return pixels >= MIN_OWN_TILES_PIXELS and call.x.raw.shape[1] <= MAX_THIN_CHANNELS and call.dtype == torch.float16


def convolve(x: Tensor, affine: Tensor | None, y: Tensor, call: LayerCall, strided: bool = False) -> Deferred:
    """Fills `y` from `x`, both [N, H, W, C]. A `strided` convolution has a stride of two and no padding.

    Only a thin layer that is not strided takes `x` raw; any other takes it as a finished operand.
    """
    assert call.weight is not None
    (batch, height, width, outputs), upsample, operand = y.shape, call.options.upsample, _operand_dtype(call)
    rows, columns = (height, width) if strided else x.shape[1:3]
    positions, phases = (rows + upsample) * (columns + upsample), 4 if upsample else 1
    own_tiles, thin = rows * columns >= MIN_OWN_TILES_PIXELS, _is_thin(call, rows * columns)
    raw = thin and not strided
    tile = choose_tile(batch * positions * phases, x.shape[3], outputs, operand, thin)
    groups, group_positions = (batch, positions) if own_tiles else (1, batch * positions)
    tiles = triton.cdiv(group_positions, tile.positions)

    fused = own_tiles and not upsample
    moments = empty(y, batch, tiles, 3, outputs) if fused else None
    products = y if fused else empty(y, batch, height + 2 * upsample, width + 2 * upsample, outputs, dtype=y.dtype)
    conv_kernel[tiles * phases * triton.cdiv(outputs, tile.outputs), groups](
        x, affine, packed_weight(call.weight, operand, split=call.split), products, moments, *epilogue_of(call),
        *x.shape[1:3], group_positions, outputs, x.shape[3], upsample, strided, raw, raw and call.x.pixel_norm,
        tile.positions, tile.outputs, tile.inputs, num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return defer_adain(y, finish(products, y, call) if moments is None else moments, call)


@triton.jit(do_not_specialize=["noise_stride", "height", "width", "group_positions"])
def conv_kernel(
    x: tl.tensor,
    affine: tl.tensor,
    weight: tl.tensor,
    y: tl.tensor,
    moments: tl.tensor,  # None leaves the convolution bare, for the finishing pass
    noise: tl.tensor,
    noise_stride: tl.tensor,
    strength: tl.tensor,
    strength_gain: tl.tensor,
    bias: tl.tensor,
    bias_gain: tl.tensor,
    slope: tl.tensor,
    height: tl.tensor,  # of x
    width: tl.tensor,
    group_positions: tl.tensor,  # of one sample, or of the whole batch if tiles span samples
    outputs: tl.tensor,
    INPUTS: tl.constexpr,
    UPSAMPLE: tl.constexpr,
    STRIDED: tl.constexpr,
    THIN: tl.constexpr,
    PIXEL_NORM: tl.constexpr,
    BLOCK_POSITIONS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
) -> None:
    # Programs that read the same pixels are neighbours in the grid, so those pixels stay in the cache.
    PHASES: tl.constexpr = 4 if UPSAMPLE else 1
    output_blocks = tl.cdiv(outputs, BLOCK_OUTPUTS)
    group, tile = tl.program_id(1).to(tl.int64), tl.program_id(0) // (output_blocks * PHASES)
    output = tl.program_id(0) % output_blocks * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    position = tile * BLOCK_POSITIONS + tl.arange(0, BLOCK_POSITIONS)
    live = position < group_positions
    if UPSAMPLE:
        phase = tl.program_id(0) // output_blocks % 4
        odd_row, odd_column = phase // 2, phase % 2
        taps_across, taps, rows, columns = 2 - odd_column, (2 - odd_row) * (2 - odd_column), height + 1, width + 1
    else:
        odd_row, odd_column, taps_across, taps = 0, 0, 3, 9
        rows, columns = (height - 1) // 2 if STRIDED else height, (width - 1) // 2 if STRIDED else width
    sample, row, column = group + position // (rows * columns), position // columns % rows, position % columns
    if STRIDED:
        row, column = 2 * row + 1, 2 * column + 1  # the middle tap

    k = tl.arange(0, BLOCK_INPUTS)
    x += ((sample * height + row) * width + column)[:, None] * INPUTS + k[None, :]
    weight += tl.minimum(output, outputs - 1)[None, :] * (9 * INPUTS) + k[:, None]
    INPUT_BLOCKS: tl.constexpr = (INPUTS + BLOCK_INPUTS - 1) // BLOCK_INPUTS
    total = tl.zeros((BLOCK_POSITIONS, BLOCK_OUTPUTS), tl.float32)
    for step in range(taps * INPUT_BLOCKS):
        first = step % INPUT_BLOCKS * BLOCK_INPUTS
        down, across = step // INPUT_BLOCKS // taps_across, step // INPUT_BLOCKS % taps_across
        dy, dx = down + odd_row - 1, across + odd_column - 1
        tap = (2 * down + odd_row) * 3 + 2 * across + odd_column if UPSAMPLE else down * 3 + across
        inside = live
        if not STRIDED:
            inside &= (row + dy >= 0) & (row + dy < height) & (column + dx >= 0) & (column + dx < width)
        pointers = x + ((dy * width + dx) * INPUTS + first)
        real = k < (BLOCK_INPUTS if INPUTS % BLOCK_INPUTS == 0 else INPUTS - first)
        if THIN:
            a = load_activation(pointers, inside, affine, group, k, INPUTS, PIXEL_NORM).to(weight.dtype.element_ty)
        else:
            a = tl.load(pointers, inside[:, None] & real[None, :], 0.0)
        b = tl.load(weight + (tap * INPUTS + first), real[:, None], 0.0)
        total = tl.dot(a, b, total, input_precision="ieee")

    if moments is not None:
        total = activate_and_store(
            total + load_vector(bias, bias_gain, output, outputs), y + group * group_positions * outputs,
            noise, group * noise_stride, load_vector(strength, strength_gain, output, outputs), slope,
            position, live, output, outputs,
        )  # fmt: skip
        tiles = tl.num_programs(0) // output_blocks
        store_moments(moments, group * tiles + tile, total, 0.0, 1, live, output, outputs)
    else:
        if UPSAMPLE:
            pixel = ((sample * rows + row) * 2 + odd_row) * (2 * columns) + 2 * column + odd_column
        else:
            pixel = group * group_positions + position
        mask = live[:, None] & (output < outputs)[None, :]
        tl.store(y + pixel[:, None] * outputs + output[None, :], total.to(y.dtype.element_ty), mask)
