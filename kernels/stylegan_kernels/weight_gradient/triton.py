"""A weight's gradient, with each operand made in one pass by the forward layers' kernels."""

import torch
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.down.triton import filtered
from stylegan_kernels.layer.operands import real_activation
from stylegan_kernels.layer_gradient.call import Scaled
from stylegan_kernels.weight_gradient.reference import correlate


def run(x: Deferred, product: Scaled, kernel_size: int, blur: bool) -> Tensor:
    def activation(x: Deferred, dtype: torch.dtype) -> Tensor:
        return real_activation(x, dtype)[0].permute(0, 3, 1, 2)

    return correlate(x, product, kernel_size, activation, lambda x, dtype: filtered(x, blur, dtype).permute(0, 3, 1, 2))
