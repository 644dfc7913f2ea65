"""A weight's gradient in PyTorch. Every backend leaves the product itself to PyTorch's library, and makes its operands.

Upsampling is the adjoint of four times the downsampling, so both filter the finer map and correlate it at a stride
of two with the coarser.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from stylegan_kernels.deferred import Deferred, wide_dtype
from stylegan_kernels.down.reference import filtered
from stylegan_kernels.layer_gradient.call import Scaled

ROUGH = torch.bfloat16


def run(x: Deferred, product: Scaled, kernel_size: int, blur: bool) -> Tensor:
    def activation(x: Deferred, dtype: torch.dtype) -> Tensor:
        return (x.raw if x.is_bare else x.activation()).to(dtype)

    def smoothed(x: Deferred, dtype: torch.dtype) -> Tensor:
        return filtered(activation(x, wide_dtype(dtype)), blur).to(dtype)

    return correlate(x, product, kernel_size, activation, smoothed)


def correlate(
    x: Deferred,
    product: Scaled,
    kernel_size: int,
    activation: Callable[[Deferred, torch.dtype], Tensor],
    smoothed: Callable[[Deferred, torch.dtype], Tensor],
) -> Tensor:
    """The two functions give a real activation, and the same after the downsampling layer's filter."""
    wide = wide_dtype(product.values.dtype)
    dtype, rows, product_rows = wide if product.unit is None else ROUGH, x.raw.shape[2], product.values.shape[2]
    if product_rows > rows:  # the unit goes into the smaller map
        coarse = activation(x if product.unit is None else x.times(product.unit), dtype)
        fine = smoothed(Deferred(product.values), dtype)
        return _at_weight(fine, coarse, 3, 2).transpose(0, 1).flip(2, 3).to(wide) * 4
    fine = (activation if product_rows == rows else smoothed)(x, dtype)
    values = Deferred(product.values)
    coarse = activation(values if product.unit is None else values.times(product.unit), dtype)
    return _at_weight(fine, coarse, kernel_size, 1 if product_rows == rows else 2).to(wide)


def _at_weight(x: Tensor, gradient: Tensor, size: int, stride: int) -> Tensor:
    x, gradient = (t.contiguous(memory_format=torch.channels_last) for t in (x, gradient))
    like = x.new_empty(gradient.shape[1], size, size, x.shape[1]).permute(0, 3, 1, 2)
    padding = size // 2 if stride == 1 else 0
    return torch.ops.aten.convolution_backward(
        gradient, x, like, None, [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1, [False, True, False]
    )[1]
