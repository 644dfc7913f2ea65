"""Savings that `vmap` refuses: it has no channels-last, and cannot add a mapped tensor into an unmapped one."""

import torch
from torch import Tensor

from stylegan_kernels.backends import may_be_vmapped


def channels_last(x: Tensor) -> Tensor:
    return x if may_be_vmapped() else x.contiguous(memory_format=torch.channels_last)


def add_into(y: Tensor, term: Tensor) -> Tensor:
    """The sum. It may overwrite `y`."""
    return y + term if may_be_vmapped() else y.add_(term)


def add_bias_into(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else add_into(y, bias[:, None, None])


def add_product_into(y: Tensor, a: Tensor, b: Tensor, gain: float = 1.0) -> Tensor:
    return (Tensor.addcmul if may_be_vmapped() else Tensor.addcmul_)(y, a, b, value=gain)
