"""A layer folded into one convolution on Hopper (csrc/folded_layer.cu). Triton does the weight and the border."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels import backends
from stylegan_kernels.deferred import Deferred
from stylegan_kernels.deferred_triton import empty, kernel_inputs, secant_inputs, steps_of, with_slope
from stylegan_kernels.launching import address, aligned, current_stream, launch, multiprocessors
from stylegan_kernels.layer.adain import defer_adain, empty_moments
from stylegan_kernels.layer.border import border_tiles, mend_border, share
from stylegan_kernels.layer.epilogue import epilogue_of
from stylegan_kernels.layer.folding import TILE_INPUTS, TILE_OUTPUTS, Folding
from stylegan_kernels.layer.operands import load_taps, real_activation
from stylegan_kernels.layer.options import LayerCall


def run(call: LayerCall, folding: Folding) -> Deferred:
    extension, (rows, columns, source, target) = backends.extension(), folding
    assert extension is not None
    batch, resizes = len(call.x.raw), source.rows != target.rows
    xs, affines = _operands(call)
    shape = batch, rows * target.rows, columns * target.columns, target.channels
    ys = [empty(xs[0], *shape, dtype=call.dtype) for _ in xs]
    blurs, parts = resizes and call.options.blur, folding.places(call.points) * target.rows * target.columns
    moments = empty_moments(call, parts + blurs * border_tiles(*shape[1:3]))
    weight, epilogue, steps = _packed_weight(call, folding), epilogue_of(call), steps_of(call.x)
    extension.folded_layer(
        (batch, rows, columns), source, target, source.rows, blurs, call.dtype == torch.float32,
        [*map(address, with_slope(xs))], [*map(address, affines)],
        *map(address, (steps, weight, epilogue.noise, epilogue.strength, epilogue.bias)),
        [*map(address, with_slope(ys))], address(moments), 0 if moments is None else moments.shape[1],
        epilogue.noise_stride, epilogue.strength_gain, epilogue.bias_gain, epilogue.slope,
        2 * multiprocessors(weight.device), current_stream(weight.device),
    )  # fmt: skip
    if blurs:
        mend_border(xs, affines, ys, moments, parts, call)
    return defer_adain(ys, moments, call)


def _operands(call: LayerCall) -> tuple[list[Tensor], list[Tensor | None]]:
    """The float16 maps, and the AdaIN that is still to be applied to a value and to a slope."""
    if call.x.pixel_norm or call.split or call.x.raw.dtype != torch.float16:
        return real_activation(call.x, torch.float16, split=call.split), [None, None]
    (raw, affine), (slope, affine_slope, _) = kernel_inputs(call.x), secant_inputs(call.x)
    return [aligned(x) for x in (raw, slope) if x is not None], [affine, affine_slope]


def _packed_weight(call: LayerCall, folding: Folding) -> Tensor:
    assert call.weight is not None
    view, (_, _, source, target), block = call.weight.view, folding, 16
    packed = empty(view, target.depth * source.depth * 9, dtype=torch.float16)
    launch(fold_kernel, source.depth // TILE_INPUTS, target.depth // block)(
        view, packed, float(call.weight.gain), *view.stride(), *view.shape[:2], source.columns, target.columns,
        target.rows - source.rows, call.options.blur and source.rows != target.rows, call.weight.flip,
        call.split, source.depth == source.channels and target.depth == target.channels,
        block, TILE_OUTPUTS, TILE_INPUTS,
    )  # fmt: skip
    return packed


@triton.jit
def _mixed(
    taps: tl.tuple,
    target: tl.tensor,
    targets: tl.tensor,
    source: tl.tensor,
    sources: tl.tensor,
    RESIZE: tl.constexpr,
    BLUR: tl.constexpr,
) -> tl.tuple:
    """Folds nine taps along their second axis, for one pixel of each fold, and transposes them."""
    result: tl.tuple = ()
    for folded in tl.static_range(3):
        place, met = target + 2 * targets, source + (1 + folded) * sources
        a, b, c = (
            share(place, 0, met, 256, RESIZE, BLUR),
            share(place, 1, met, 256, RESIZE, BLUR),
            share(place, 2, met, 256, RESIZE, BLUR),
        )
        for line in tl.static_range(3):
            result += (taps[3 * line] * a + taps[3 * line + 1] * b + taps[3 * line + 2] * c,)
    return result


@triton.jit(do_not_specialize=["source_columns", "target_columns"])
def fold_kernel(
    stored: tl.tensor,
    packed: tl.tensor,
    gain: tl.tensor,
    output_stride: tl.tensor,
    input_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    source_columns: tl.tensor,
    target_columns: tl.tensor,
    RESIZE: tl.constexpr,
    BLUR: tl.constexpr,
    FLIP: tl.constexpr,
    SPLIT: tl.constexpr,
    UNFOLDED: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE_OUTPUTS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
) -> None:
    """Each folded tap is a mixture of the stored ones: that of a pixel far from any border."""
    k = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[:, None]
    within = tl.arange(0, TILE_INPUTS)[None, :]
    c = tl.program_id(0) * TILE_INPUTS + within
    TERMS: tl.constexpr = 3 if SPLIT else 1
    target, source, low = k // outputs, c // (TERMS * inputs), c // inputs % TERMS == 2
    stored += k % outputs * output_stride + c % inputs * input_stride
    taps = load_taps(stored, True, gain, row_stride, column_stride, FLIP)
    packed += (k // TILE_OUTPUTS * tl.num_programs(0) + tl.program_id(0)) * (9 * TILE_INPUTS * TILE_OUTPUTS)
    packed += (within // 8 * TILE_OUTPUTS + k % TILE_OUTPUTS) * 8 + within % 8
    if not UNFOLDED:
        source_rows, target_rows = 2 if RESIZE < 0 else 1, 2 if RESIZE > 0 else 1
        taps = _mixed(
            taps, target % target_columns, target_columns, source % source_columns, source_columns, RESIZE, BLUR
        )
        taps = _mixed(taps, target // target_columns, target_rows, source // source_columns, source_rows, RESIZE, BLUR)
    for tap in tl.static_range(9):
        value = taps[tap]
        if SPLIT:
            value = tl.where(low, value - value.to(tl.float16).to(tl.float32), value)
        tl.store(packed + tap * TILE_INPUTS * TILE_OUTPUTS, value.to(tl.float16))
