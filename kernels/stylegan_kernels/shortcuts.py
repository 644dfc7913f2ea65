"""Savings that `vmap` refuses: it has no channels-last, and cannot add a mapped tensor into an unmapped one."""

import torch
from torch import Tensor

from stylegan_kernels.backends import is_transformed


def channels_last(x: Tensor) -> Tensor:
    return x if is_transformed() else x.contiguous(memory_format=torch.channels_last)


def add_into(y: Tensor, term: Tensor) -> Tensor:
    """The sum. It may overwrite `y`."""
    return y + term if is_transformed() else y.add_(term)


def add_product_into(y: Tensor, a: Tensor, b: Tensor, gain: float = 1.0) -> Tensor:
    return (Tensor.addcmul if is_transformed() else Tensor.addcmul_)(y, a, b, value=gain)
