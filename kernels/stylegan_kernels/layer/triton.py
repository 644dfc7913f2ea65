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
from stylegan_kernels.deferred_triton import empty, kernel_inputs, load_activation, steps_of, with_slope
from stylegan_kernels.launching import is_hopper, launch
from stylegan_kernels.layer.adain import defer_adain, empty_moments
from stylegan_kernels.layer.epilogue import activated, epilogue_of, finish, load_vector, store_with_moments
from stylegan_kernels.layer.operands import packed_weight, real_activation
from stylegan_kernels.layer.options import LayerCall

# Up to this width a layer is bound by memory, and AdaIN is applied as each tap is loaded. Wider layers apply it
# once, in a pass of its own, which leaves the product's loads asynchronous.
MAX_THIN_CHANNELS = 64
# Smaller maps would waste much of a tile, so their tiles run on from one sample into the next.
MIN_OWN_TILES_PIXELS = 256
ENOUGH_PROGRAMS = 128  # to occupy a large GPU
MAX_SLICES = 8


class Tile(NamedTuple):
    positions: int
    outputs: int
    inputs: int
    warps: int
    stages: int
    registers: int | None = None  # a limit; with none, ptxas spills a few to fit one more block
    slices: int = 1  # of the input channels, each with programs of its own

    def programs(self, positions: int, outputs: int) -> int:
        return triton.cdiv(positions, self.positions) * triton.cdiv(outputs, self.outputs)


def choose_tile(positions: int, inputs: int, outputs: int, thin: bool, call: LayerCall) -> Tile:
    """`positions` counts the whole batch. Every tile fits the 99 KB of shared memory of compute capability 8.6."""
    all_inputs, all_outputs = (max(16, triton.next_power_of_2(size)) for size in (inputs, outputs))
    if _operand_dtype(call) == torch.float32:
        return _sliced(Tile(64, min(all_outputs, 32 if inputs % 8 else 64), 16, 4, 3, 255), positions, inputs, outputs)
    if inputs % 8:  # loads are then of single values, each with its own address, and a larger tile would spill
        block = all_inputs if thin else min(all_inputs, 32)
        return Tile(2048 // max(block, 32), min(all_outputs, 32), block, 4, 2)
    if thin:
        return Tile(128 if all_inputs <= 32 else 64, min(all_outputs, 64), all_inputs, 4, 2)
    # Four warps spill if they also hold operands, as they do before Hopper, or store float32 or unaligned results.
    four_suffice = all_outputs < 128 or (is_hopper(call.x.raw.device) and not call.split and outputs % 16 == 0)
    large = Tile(128, 128, 64, 4 if four_suffice else 8, 3)
    for tile in (large, Tile(128, 64, 64, 4, 3), Tile(64, 64, 64, 4, 4)):
        tile = tile._replace(inputs=min(all_inputs, tile.inputs), outputs=min(all_outputs, tile.outputs))
        if tile.programs(positions, outputs) >= ENOUGH_PROGRAMS:
            return tile
    return _sliced(tile, positions, inputs, outputs)


def _sliced(tile: Tile, positions: int, inputs: int, outputs: int) -> Tile:
    """A small layer's few programs would each walk through all its inputs, while most of the GPU stood idle."""
    wanted = triton.next_power_of_2(triton.cdiv(ENOUGH_PROGRAMS, tile.programs(positions, outputs)))
    return tile._replace(slices=min(wanted, MAX_SLICES, max(1, inputs // 64)))


def run(call: LayerCall) -> Deferred:
    batch, outputs, height, width = call.output_shape
    ys = [empty(call.x.raw, batch, height, width, outputs, dtype=call.dtype) for _ in range(call.points)]
    if call.weight is None:
        return defer_adain(ys, finish(real_activation(call.x, torch.float32), ys, call), call)
    if _is_thin(call, call.x.raw.shape[2] * call.x.raw.shape[3]):
        raw, affine = kernel_inputs(call.x)
        return convolve([raw], affine, ys, call)
    return convolve(real_activation(call.x, _operand_dtype(call), split=call.split, aligned=True), None, ys, call)


def _operand_dtype(call: LayerCall) -> torch.dtype:
    return torch.float16 if call.split else call.dtype


def _is_thin(call: LayerCall, pixels: int) -> bool:
    # A pair's AdaIN is too dear to repeat for each tap. On Hopper, Triton's pipeline overwrites an operand that was
    # computed in registers while the asynchronous product may still be reading it.
    if call.x.secant is not None or is_hopper(call.x.raw.device):
        return False
    halves = call.dtype == call.x.raw.dtype == torch.float16
    return call.x.raw.shape[1] <= MAX_THIN_CHANNELS and halves and pixels >= MIN_OWN_TILES_PIXELS


def convolve(
    xs: list[Tensor], affine: Tensor | None, ys: list[Tensor], call: LayerCall, strided: bool = False
) -> Deferred:
    """Fills `ys` from `xs`, all [N, H, W, C]. A `strided` convolution has a stride of two and no padding.

    Only a thin layer that is not strided takes its input raw; any other takes finished operands.
    """
    assert call.weight is not None
    (batch, height, width, outputs), upsample = ys[0].shape, call.options.upsample
    rows, columns = (height, width) if strided else xs[0].shape[1:3]
    positions, phases, inputs = (rows + upsample) * (columns + upsample), 4 if upsample else 1, xs[0].shape[3]
    own_tiles, thin = rows * columns >= MIN_OWN_TILES_PIXELS, _is_thin(call, rows * columns)
    raw = thin and not strided
    tile = choose_tile(call.points * batch * positions * phases, inputs, outputs, thin, call)
    block_positions = tile.positions // call.points  # a position has a sum for its value and one for its slope
    groups, group_positions = (batch, positions) if own_tiles else (1, batch * positions)
    tiles = triton.cdiv(group_positions, block_positions)

    fused = own_tiles and not upsample and tile.slices == 1
    shape = tile.slices, batch, height + 2 * upsample, width + 2 * upsample, outputs
    moments = empty_moments(call, tiles) if fused else None
    # With channels as the product's rows, a channel's statistics stay in four lanes: on sm_90, 18 shuffles for 322.
    # Hopper's products have 64 rows, and are bound by shared memory unless they have more columns.
    by_channel = moments is not None and 64 <= tile.outputs <= block_positions
    products = ys if fused else [empty(y, *shape, dtype=y.dtype if tile.slices == 1 else torch.float32) for y in ys]
    launch(conv_kernel, tiles * phases * triton.cdiv(outputs, tile.outputs), groups, tile.slices)(
        *with_slope(xs), affine, packed_weight(call.weight, xs[0], split=call.split), *with_slope(products),
        steps_of(call.x), moments, *epilogue_of(call), *xs[0].shape[1:3], *_reciprocal(columns + upsample),
        group_positions, outputs, inputs, fused, upsample, strided, raw, raw and call.x.pixel_norm,
        own_tiles, own_tiles and positions % block_positions == 0, by_channel,
        block_positions, tile.outputs, tile.inputs, tile.slices, num_warps=tile.warps, num_stages=tile.stages,
        maxnreg=tile.registers,
    )  # fmt: skip
    if tile.slices > 1:
        products = [partial.sum(0) for partial in products]
    return defer_adain(ys, moments if fused else finish(products, ys, call), call)


def _reciprocal(divisor: int) -> tuple[int, int]:
    """The multiplier and shift with which `_divide` is exact below 2^31 (Granlund and Montgomery, 1994)."""
    shift = (divisor - 1).bit_length()
    return triton.cdiv(2 ** (31 + shift), divisor) - 2**32, shift  # as a negative int32


@triton.jit
def _divide(numbers: tl.tensor, multiplier: tl.tensor, shift: tl.tensor) -> tl.tensor:
    product = tl.umulhi(numbers.to(tl.uint32) * 2, multiplier.to(tl.uint32))
    return product.to(tl.int32) >> shift


@triton.jit
def _reach(place: tl.tensor, size: tl.tensor, FIRST: tl.constexpr, STEP: tl.constexpr) -> tl.tensor:
    """Of nine bits for the 3x3 pixels around one, those that lie inside the map along one axis."""
    before, here = tl.where(place > 0, FIRST, 0), tl.where(place < size, FIRST << STEP, 0)
    return before | here | tl.where(place + 1 < size, FIRST << (2 * STEP), 0)


@triton.jit
def _add_product(total: tl.tensor, pixels: tl.tensor, weights: tl.tensor, BY_CHANNEL: tl.constexpr) -> tl.tensor:
    if BY_CHANNEL:
        total = tl.dot(tl.trans(weights), tl.trans(pixels), total, input_precision="ieee")
    else:
        total = tl.dot(pixels, weights, total, input_precision="ieee")
    return total


@triton.jit(do_not_specialize=["noise_stride", "height", "width", "multiplier", "shift", "group_positions"])
def conv_kernel(
    x: tl.tensor,
    x_slope: tl.tensor,
    affine: tl.tensor,
    weight: tl.tensor,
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
    height: tl.tensor,  # of x
    width: tl.tensor,
    multiplier: tl.tensor,  # these two divide by the positions in a row
    shift: tl.tensor,
    group_positions: tl.tensor,  # of one sample, or of the whole batch if tiles span samples
    outputs: tl.tensor,
    INPUTS: tl.constexpr,
    FUSED: tl.constexpr,  # else the convolution is left bare, for the finishing pass
    UPSAMPLE: tl.constexpr,
    STRIDED: tl.constexpr,
    THIN: tl.constexpr,
    PIXEL_NORM: tl.constexpr,
    OWN_TILES: tl.constexpr,  # a group is one sample
    WHOLE_TILES: tl.constexpr,  # none is partly empty
    BY_CHANNEL: tl.constexpr,  # the product is made transposed
    BLOCK_POSITIONS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
    SLICES: tl.constexpr,
) -> None:
    # Programs that read the same pixels are neighbours in the grid, so those pixels stay in the cache.
    PHASES: tl.constexpr = 4 if UPSAMPLE else 1
    output_blocks = tl.cdiv(outputs, BLOCK_OUTPUTS)
    group, tile = tl.program_id(1).to(tl.int64), tl.program_id(0) // (output_blocks * PHASES)
    output = tl.program_id(0) % output_blocks * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    position = tile * BLOCK_POSITIONS + tl.arange(0, BLOCK_POSITIONS)
    live = tl.full(position.shape, True, tl.int1) if WHOLE_TILES else position < group_positions
    if UPSAMPLE:
        phase = tl.program_id(0) // output_blocks % 4
        odd_row, odd_column = phase // 2, phase % 2
        taps, rows, columns = (2 - odd_row) * (2 - odd_column), height + 1, width + 1
    else:
        odd_row, odd_column, taps = 0, 0, 9
        rows, columns = (height - 1) // 2 if STRIDED else height, (width - 1) // 2 if STRIDED else width
    line = _divide(position, multiplier, shift)  # the row, counted from the group's start
    row, column = line if OWN_TILES else line % rows, position - line * columns
    if STRIDED:
        row, column = 2 * row + 1, 2 * column + 1  # the middle tap
    middle = row * width + column if UPSAMPLE or STRIDED else position
    if not OWN_TILES:
        middle = middle.to(tl.int64) + (line // rows * height * width if UPSAMPLE or STRIDED else 0)
    reach = tl.where(live, _reach(row, height, 0b111, 3) & _reach(column, width, 0b1001001, 1), 0)

    k = tl.arange(0, BLOCK_INPUTS)
    sample_start, offsets = group * height * width * INPUTS, middle[:, None] * INPUTS + k[None, :]
    x = x + sample_start + offsets
    if steps is not None:
        x_slope = x_slope + sample_start + offsets
    if weight.dtype.element_ty == tl.float32:
        pitch = outputs
        weight += output[None, :] % outputs + k[:, None] * pitch
    else:
        pitch = 1
        weight += tl.minimum(output, outputs - 1)[None, :] * (9 * INPUTS) + k[:, None]
    INPUT_BLOCKS: tl.constexpr = (INPUTS - 1) // (BLOCK_INPUTS * SLICES) + 1
    part = tl.program_id(2) if SLICES > 1 else 0
    total = tl.zeros((BLOCK_OUTPUTS, BLOCK_POSITIONS) if BY_CHANNEL else (BLOCK_POSITIONS, BLOCK_OUTPUTS), tl.float32)
    slope = total
    for block in range(taps * INPUT_BLOCKS):
        first, turn = (part * INPUT_BLOCKS + block % INPUT_BLOCKS) * BLOCK_INPUTS, block // INPUT_BLOCKS
        if UPSAMPLE:
            down, across = (turn >> (1 - odd_column)) + odd_row, (turn & 1) | odd_column
            tap = (2 * down - odd_row) * 3 + 2 * across - odd_column
        else:
            down, across, tap = turn // 3, turn % 3, turn
        inside = live if STRIDED else (reach & (1 << (3 * down + across))) != 0
        offset = ((down - 1) * width + across - 1) * INPUTS + first
        real = k < (BLOCK_INPUTS if INPUTS % (BLOCK_INPUTS * SLICES) == 0 else INPUTS - first)
        mask = inside[:, None] & real[None, :]
        if THIN:
            a = load_activation(x + offset, inside, affine, group, k, INPUTS, PIXEL_NORM).to(weight.dtype.element_ty)
        else:
            a = tl.load(x + offset, mask, 0.0)
        b = tl.load(weight + (tap * INPUTS + first) * pitch, real[:, None], 0.0)
        total = _add_product(total, a, b, BY_CHANNEL)
        if steps is not None:
            slope = _add_product(slope, tl.load(x_slope + offset, mask, 0.0), b, BY_CHANNEL)
    if BY_CHANNEL:
        total, slope = tl.trans(total), tl.trans(slope)

    start, pixel = (part * tl.num_programs(1) + group) * group_positions * PHASES * outputs, position
    if UPSAMPLE:
        pixel = 2 * (position + (line + odd_row) * columns) + odd_column
    if not OWN_TILES:
        pixel = pixel.to(tl.int64)
    step = None if steps is None else tl.load(steps + group)
    if FUSED:
        total += load_vector(bias, bias_gain, output, outputs)
        strengths = load_vector(strength, strength_gain, output, outputs)
        total, slope = activated(total, slope, step, noise, group * noise_stride, position, live, strengths, leak)
    tiles = tl.num_programs(0) // output_blocks
    store_with_moments(total, slope, step, y, y_slope, start, pixel, live, output, outputs, moments, group, tile, tiles)
