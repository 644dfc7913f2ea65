"""The outermost pixels of a folded layer that blurs. They lie between two zero paddings, so their weights differ."""

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred_triton import load_pair, steps_of, with_slope
from stylegan_kernels.launching import launch
from stylegan_kernels.layer.epilogue import activated, blur_cover, epilogue_of, load_vector, store_with_moments
from stylegan_kernels.layer.operands import packed_weight
from stylegan_kernels.layer.options import LayerCall

_BLOCK_PIXELS = 16


def border_tiles(height: int, width: int) -> int:
    return triton.cdiv(2 * (height + width - 2), _BLOCK_PIXELS)


def mend_border(
    xs: list[Tensor],
    affines: list[Tensor | None],
    ys: list[Tensor],
    moments: Tensor | None,
    first: int,
    call: LayerCall,
) -> None:
    """Overwrites the border of `ys`, which are at least 2x2, and fills `moments` from tile `first` on."""
    assert call.weight is not None
    (batch, height, width, outputs), inputs, (x, x_slope) = ys[0].shape, xs[0].shape[3], with_slope(xs)
    block_outputs, block_inputs = (min(max(16, triton.next_power_of_2(size)), 64) for size in (outputs, inputs))
    launch(border_kernel, border_tiles(height, width) * triton.cdiv(outputs, block_outputs), batch)(
        x, affines[0], x_slope, affines[1], steps_of(call.x), packed_weight(call.weight, x),
        *with_slope(ys), moments, first, *epilogue_of(call), *x.shape[1:3], height, width, outputs, inputs,
        1 if call.options.upsample else -1, call.options.weakens_bias, _BLOCK_PIXELS, block_outputs, block_inputs,
        num_warps=4 if block_inputs > 32 else 2, num_stages=1, maxnreg=255,
    )  # fmt: skip


@triton.jit
def share(
    place: tl.tensor, tap: tl.tensor, source: tl.tensor, size: tl.tensor, RESIZE: tl.constexpr, BLUR: tl.constexpr
) -> tl.tensor:
    """Along one axis, how much of input pixel `source` the weight's `tap` meets for output pixel `place`.

    `RESIZE` is 1 to upsample and -1 to downsample. `size` is that of the finer map.
    """
    if RESIZE == 0:
        total = tl.where(source == place + tap - 1, 1.0, 0.0)
    else:
        total = 0.0
        for half in tl.static_range(2):
            # The pixel of the finer map between the convolution and the blur.
            between = 2 * source + half + 1 - tap if RESIZE > 0 else 2 * place + half + tap - 1
            distance = between - (place if RESIZE > 0 else source)
            weight = tl.maximum(0.5 - 0.25 * tl.abs(distance), 0.0) if BLUR else tl.where(distance == 0, 1.0, 0.0)
            total += tl.where((between >= 0) & (between < size), weight if RESIZE > 0 else weight / 2, 0.0)
    return total


@triton.jit(do_not_specialize=["first_tile", "noise_stride", "x_height", "x_width", "height", "width"])
def border_kernel(
    x: tl.tensor,
    affine: tl.tensor,
    x_slope: tl.tensor,
    affine_slope: tl.tensor,
    steps: tl.tensor,
    weight: tl.tensor,
    y: tl.tensor,
    y_slope: tl.tensor,
    moments: tl.tensor,
    first_tile: tl.tensor,
    noise: tl.tensor,
    noise_stride: tl.tensor,
    strength: tl.tensor,
    strength_gain: tl.tensor,
    bias: tl.tensor,
    bias_gain: tl.tensor,
    leak: tl.tensor,
    x_height: tl.tensor,
    x_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    RESIZE: tl.constexpr,
    BIAS_BEFORE_BLUR: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
) -> None:
    """Pixels are counted along the top row, the bottom one, and then down both sides."""
    OUTPUT_BLOCKS: tl.constexpr = (OUTPUTS + BLOCK_OUTPUTS - 1) // BLOCK_OUTPUTS
    sample, tile = tl.program_id(1).to(tl.int64), tl.program_id(0) // OUTPUT_BLOCKS
    output = tl.program_id(0) % OUTPUT_BLOCKS * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    number = tile * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    aside, live = number - 2 * width, number < 2 * (height + width - 2)
    row = tl.where(aside < 0, number // width * (height - 1), aside // 2 + 1)
    column = tl.where(aside < 0, number % width, aside % 2 * (width - 1))

    SOURCES: tl.constexpr = 2 if RESIZE > 0 else 4  # along one axis, for one tap
    fine_height, fine_width = tl.maximum(height, x_height), tl.maximum(width, x_width)
    total = tl.zeros((BLOCK_PIXELS, BLOCK_OUTPUTS), tl.float32)
    slope = total
    for block in range(9 * ((INPUTS + BLOCK_INPUTS - 1) // BLOCK_INPUTS)):
        tap, k = block % 9, block // 9 * BLOCK_INPUTS + tl.arange(0, BLOCK_INPUTS)
        top = (row + tap // 3 - 2) >> 1 if RESIZE > 0 else 2 * row + tap // 3 - 2
        left = (column + tap % 3 - 2) >> 1 if RESIZE > 0 else 2 * column + tap % 3 - 2
        taps = weight + (tl.minimum(output, OUTPUTS - 1)[None, :] * 9 + tap) * INPUTS + k[:, None]
        weights = tl.load(taps, (k < INPUTS)[:, None], 0.0)
        mixed = tl.zeros((BLOCK_PIXELS, BLOCK_INPUTS), tl.float32)
        mixed_slope = mixed
        for source in tl.static_range(SOURCES * SOURCES):
            r, c = top + source // SOURCES, left + source % SOURCES
            inside = live & (r >= 0) & (r < x_height) & (c >= 0) & (c < x_width)
            at = sample * x_height * x_width * INPUTS + ((r * x_width + c) * INPUTS)[:, None] + k[None, :]
            value, change = load_pair(x, affine, x_slope, affine_slope, steps, at, inside, sample, k, INPUTS, False)
            part = share(row, tap // 3, r, fine_height, RESIZE, True) * share(
                column, tap % 3, c, fine_width, RESIZE, True
            )
            part = tl.where(inside, part, 0.0)[:, None]
            mixed, mixed_slope = mixed + value * part, mixed_slope + change * part
        total = tl.dot(mixed.to(tl.float16), weights, total)
        if steps is not None:
            slope = tl.dot(mixed_slope.to(tl.float16), weights, slope)

    pixel, start = row * width + column, sample * height * width * OUTPUTS
    biases = load_vector(bias, bias_gain, output, OUTPUTS)
    total += biases * (blur_cover(row, height) * blur_cover(column, width))[:, None] if BIAS_BEFORE_BLUR else biases
    step = None if steps is None else tl.load(steps + sample)
    strengths = load_vector(strength, strength_gain, output, OUTPUTS)
    total, slope = activated(total, slope, step, noise, sample * noise_stride, pixel, live, strengths, leak)
    tile, tiles = first_tile + tile, first_tile + tl.num_programs(0) // OUTPUT_BLOCKS
    store_with_moments(
        total, slope, step, y, y_slope, start, pixel, live, output, OUTPUTS, moments, sample, tile, tiles
    )
