"""The synthesis layer in PyTorch: its specification, its gradient, and the product on a CPU.

It rounds where the kernels round. A list of maps holds the values and, if there is a secant, the slopes.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.backends import runs_plainly_on_cpu
from stylegan_kernels.deferred import Deferred, wide_dtype
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.layer.reference_epilogue import finish
from stylegan_kernels.shortcuts import add_bias_into, channels_last
from stylegan_kernels.strict import conv2d

# On a CPU, the filters of a map this small are quicker as pools than as convolutions: 5% of a 64 px image.
MAX_POOLED_VALUES = 2**17


def run(call: LayerCall) -> Deferred:
    x, (_, _, height, width), factor = call.x, call.output_shape, 1 + call.options.upsample
    bias = bias_of(call)
    if call.weight is None:
        return finish(lambda top, bottom: _unconvolved(x.window(slice(top, bottom)), bias, call), height, width, call)
    # The gain costs nothing in a deferred affine. Otherwise it scales the input or the weights, whichever is smaller.
    smaller = math.prod(x.raw.shape[1:]) < call.weight.stored.numel()  # of one sample: an exported batch stays free
    on_input = call.dtype == wide_dtype(call.dtype) and (not x.is_bare or smaller)
    gain, weight = (call.weight.gain, call.weight._replace(gain=1.0)) if on_input else (1.0, call.weight)
    # A transposed convolution flips its kernel, with no copy.
    transposed = call.options.upsample or weight.flip
    kernel = rounded(weight._replace(flip=weight.flip != transposed).effective(wide_dtype(call.dtype)), call.dtype)
    kernel = kernel.transpose(0, 1) if transposed else kernel

    def rows(top: int, bottom: int) -> list[Tensor]:
        # One more row of input on each side covers the reach of the convolution and the blur together.
        first, whole = max(top // factor - 1, 0), bottom - top == height
        operands = _operands(x if whole else x.window(slice(first, bottom // factor + 1)), gain, call.dtype)
        maps = [_convolve(y, kernel, transposed, None if slope else bias, call) for slope, y in enumerate(operands)]
        return maps if whole else [y[:, :, top - first * factor : bottom - first * factor] for y in maps]

    return finish(rows, height, width, call)


def bias_of(call: LayerCall) -> Tensor | None:
    return None if call.bias is None else call.bias.effective(wide_dtype(call.dtype)).flatten()


def rounded(operand: Tensor, dtype: torch.dtype) -> Tensor:
    """As a kernel that stores `dtype` would read it."""
    return operand.to(dtype).to(wide_dtype(dtype))


def _unconvolved(x: Deferred, bias: Tensor | None, call: LayerCall) -> list[Tensor]:
    maps = [channels_last(y.to(wide_dtype(call.dtype))) for y in x.activations()]
    return [add_bias_into(maps[0], bias), *maps[1:]]


def _operands(x: Deferred, gain: float, dtype: torch.dtype) -> list[Tensor]:
    raws = [x.raw] if x.secant is None else [x.raw, x.secant.raw]
    maps = raws if x.is_bare and gain == 1 else x.activations(gain)
    return [channels_last(rounded(y, dtype)) for y in maps]


def _convolve(x: Tensor, kernel: Tensor, transposed: bool, bias: Tensor | None, call: LayerCall) -> Tensor:
    options = call.options
    if not options.upsample:
        return conv2d(x, kernel, bias, padding=1, transposed=transposed)
    # conv(up(x)) is a stride-2 transposed convolution with the kernel flipped, then a 2x2 box sum:
    # nine products for each input pixel instead of thirty-six.
    y = conv2d(x, kernel, stride=2, transposed=True)
    if not options.blur:
        return box_sum(y, bias=bias)
    if options.bias_before_blur:
        return blurred(box_sum(y, bias=bias))
    return blurred(box_sum(y), bias)


def box_sum(x: Tensor, gain: float = 1.0, bias: Tensor | None = None, padding: int = 0) -> Tensor:
    """Of 2x2 pixels, at every offset."""
    if _suits_pools(x, bias):
        y = F.avg_pool2d(x, 2, 1, padding, divisor_override=1)
        return add_bias_into(y if gain == 1 else y.mul_(gain), bias)
    return conv2d(x, x.new_full((x.shape[1], 1, 2, 2), gain), bias, padding=padding, groups=x.shape[1])


def blurred(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The zero-padded [1, 2, 1] filter."""
    if _suits_pools(x, bias):
        return add_bias_into(F.avg_pool2d(F.avg_pool2d(x, 2, 1, padding=1), 2, 1), bias)
    kernel = x.new_full((x.shape[1], 1, 3, 3), 1 / 16)  # no host copy, which a CUDA graph would refuse
    for axis in (2, 3):
        middle = kernel.select(axis, 1)
        middle.add_(middle)
    return conv2d(x, kernel, bias, padding=1, groups=x.shape[1])


def _suits_pools(x: Tensor, bias: Tensor | None) -> bool:
    return runs_plainly_on_cpu([x] if bias is None else [x, bias]) and x.numel() <= MAX_POOLED_VALUES
