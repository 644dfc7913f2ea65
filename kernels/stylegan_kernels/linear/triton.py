"""Grouped dense layers in Triton. The weights are read where they lie."""

import itertools

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred_triton import empty
from stylegan_kernels.launching import launch
from stylegan_kernels.weights import Weight

BLOCK_ROWS, BLOCK_OUTPUTS, BLOCK_INPUTS, WARPS = 8, 4, 128, 4


def run(x: Tensor, weights: list[Weight], biases: list[Weight] | None, slope: float) -> list[Tensor]:
    batch, groups, inputs = x.shape
    widths = [weight.view.shape[0] for weight in weights]
    y = empty(x, batch, sum(widths))
    block_rows = 1 if batch == 1 else BLOCK_ROWS
    launch(linear_kernel, triton.cdiv(max(widths), BLOCK_OUTPUTS), triton.cdiv(batch, block_rows), groups)(
        x.float().contiguous(), *_pointers_and_gains(weights), *_pointers_and_gains(biases), y,
        (0, *itertools.accumulate(widths)), batch, inputs, float(slope),
        groups, block_rows, BLOCK_OUTPUTS, BLOCK_INPUTS, num_warps=WARPS,
    )  # fmt: skip
    return list(y.split(widths, 1))


def _pointers_and_gains(weights: list[Weight] | None) -> tuple[tuple[Tensor, ...] | None, tuple[float, ...] | None]:
    if weights is None:
        return None, None
    return tuple([weight.dense() for weight in weights]), tuple([float(weight.gain) for weight in weights])


@triton.jit
def _pick(values: tl.tuple, index: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """A tuple cannot be indexed at run time."""
    chosen = values[0]
    for place in tl.static_range(1, COUNT):
        if index == place:
            chosen = values[place]
    return chosen


@triton.jit(do_not_specialize=["batch"])
def linear_kernel(
    x: tl.tensor,
    weights: tl.tuple,
    weight_gains: tl.tuple,
    biases: tl.tuple,
    bias_gains: tl.tuple,
    y: tl.tensor,
    edges: tl.tuple,  # group g fills columns edges[g] to edges[g + 1] of y
    batch: tl.tensor,
    inputs: tl.tensor,
    slope: tl.tensor,
    GROUPS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
) -> None:
    """Lanes run along the inputs, as both operands do. In `tl.dot`, they would meet in one bank of shared memory."""
    group = tl.program_id(2)
    first, width = 0, 0
    for place in tl.static_range(GROUPS):
        first = tl.where(group == place, edges[place], first)
        width = tl.where(group == place, edges[place + 1] - edges[place], width)
    if tl.program_id(0) * BLOCK_OUTPUTS < width:
        output = tl.program_id(0) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
        top, k = tl.program_id(1) * BLOCK_ROWS, tl.arange(0, BLOCK_INPUTS)[None, :]
        weight = _pick(weights, group, GROUPS) + tl.minimum(output, width - 1)[:, None] * inputs + k
        features = tl.broadcast_to(x + group * inputs + k, weight.shape)
        totals: tl.tuple = ()
        for _ in tl.static_range(BLOCK_ROWS):
            totals += (tl.zeros(weight.shape, tl.float32),)
        for start in range(0, inputs, BLOCK_INPUTS):
            real = start + k < inputs
            values = tl.load(weight + start, real, 0.0)
            sums: tl.tuple = ()
            for row in tl.static_range(BLOCK_ROWS):
                at = tl.minimum(top + row, batch - 1).to(tl.int64) * GROUPS * inputs + start
                sums += (totals[row] + values * tl.load(features + at, real, 0.0),)
            totals = sums
        gain, bias = _pick(weight_gains, group, GROUPS), 0.0
        if biases is not None:
            bias = tl.load(_pick(biases, group, GROUPS) + output, output < width, 0.0)
            bias *= _pick(bias_gains, group, GROUPS)
        for row in tl.static_range(BLOCK_ROWS):
            total = tl.sum(totals[row], 1) * gain + bias
            target = y + (top + row).to(tl.int64) * edges[GROUPS] + first + output
            tl.store(target, tl.where(total > 0, total, total * slope), (top + row < batch) & (output < width))
