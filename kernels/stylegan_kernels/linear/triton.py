"""Grouped dense layers in Triton. The weights are read where they lie."""

import itertools

import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred_triton import empty
from stylegan_kernels.launching import launch
from stylegan_kernels.weights import Weight


def run(x: Tensor, weights: list[Weight], biases: list[Weight] | None, slope: float) -> list[Tensor]:
    batch, groups, inputs = x.shape
    widths = [weight.view.shape[0] for weight in weights]
    y = empty(x, batch, sum(widths))
    block_rows = 16 if batch <= 128 else 64
    block_outputs, block_inputs = (16, 64) if groups == 1 and batch <= 128 else (32, 32)  # one layer has few programs
    launch(linear_kernel, triton.cdiv(max(widths), block_outputs), triton.cdiv(batch, block_rows), groups)(
        x.float().contiguous(), *_pointers_and_gains(weights), *_pointers_and_gains(biases), y,
        (0, *itertools.accumulate(widths)), batch, inputs, float(slope),
        groups, block_rows, block_outputs, block_inputs,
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
    group = tl.program_id(2)
    first, width = 0, 0
    for place in tl.static_range(GROUPS):
        first = tl.where(group == place, edges[place], first)
        width = tl.where(group == place, edges[place + 1] - edges[place], width)
    if tl.program_id(0) * BLOCK_OUTPUTS < width:
        output = tl.program_id(0) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
        row = (tl.program_id(1) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)).to(tl.int64)[:, None]
        features = x + (row * GROUPS + group) * inputs
        weight = _pick(weights, group, GROUPS) + output[None, :] * inputs
        total = tl.zeros((BLOCK_ROWS, BLOCK_OUTPUTS), tl.float32)
        for start in range(0, inputs, BLOCK_INPUTS):
            k = start + tl.arange(0, BLOCK_INPUTS)
            a = tl.load(features + k[None, :], (row < batch) & (k < inputs)[None, :], 0.0)
            b = tl.load(weight + k[:, None], (k < inputs)[:, None] & (output < width)[None, :], 0.0)
            total = tl.dot(a, b, total, input_precision="ieee")
        total *= _pick(weight_gains, group, GROUPS)
        if biases is not None:
            bias = tl.load(_pick(biases, group, GROUPS) + output, output < width, 0.0)
            total += bias[None, :] * _pick(bias_gains, group, GROUPS)
        total = tl.where(total > 0, total, total * slope)
        tl.store(y + row * edges[GROUPS] + first + output[None, :], total, (row < batch) & (output < width)[None, :])
