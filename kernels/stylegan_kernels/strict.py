"""PyTorch's products in true float32, whatever the process-wide TF32 settings are, and without changing them."""

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from stylegan_kernels import host_products, host_winograd
from stylegan_kernels.shortcuts import add_bias_into


def conv2d(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
    transposed: bool = False,
) -> Tensor:
    if isinstance(x, FakeTensor):  # only the shape is wanted, and in torch 2.11 the call below takes no symbolic one
        return torch.convolution(x, kernel, bias, [stride] * 2, [padding] * 2, [1, 1], transposed, [0, 0], groups)
    if transposed and bias is not None:  # oneDNN would take as long to add it as to convolve
        return add_bias_into(conv2d(x, kernel, stride=stride, padding=padding, groups=groups, transposed=True), bias)
    if groups == 1 and host_products.suits_conv2d(x, kernel, stride, transposed) and not _may_round(x):
        return add_bias_into(host_products.small_conv2d(x, kernel, stride, padding, transposed), bias)
    if (groups, stride, padding) == (1, 1, 1) and host_winograd.suits(x, kernel):
        return add_bias_into(host_winograd.conv2d(x, kernel, transposed), bias)
    cudnn = torch.backends.cudnn
    # The one entry point that takes `allow_tf32` as an argument. A transposed convolution would otherwise be
    # free to use atomics, so determinism is asked for too.
    return torch._convolution(
        x, kernel, bias, [stride] * 2, [padding] * 2, [1, 1], transposed, [0, 0], groups,
        benchmark=cudnn.benchmark, deterministic=True, cudnn_enabled=cudnn.enabled, allow_tf32=False,
    )  # fmt: skip


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return (a.double() @ b.double()).float() if _may_round(a) else a @ b


def linear(x: Tensor, matrix: Tensor, gain: float, bias: Tensor | None, bias_gain: float) -> Tensor:
    """`gain * x @ matrix.T + bias_gain * bias`, for rows `x`."""
    if _may_round(x):
        return linear(x.double(), matrix.double(), gain, None if bias is None else bias.double(), bias_gain).float()
    if host_products.suits_linear(x, matrix):
        y = host_products.product(x, matrix).mul_(gain)
        return y if bias is None else y.add_(bias, alpha=bias_gain)
    if bias is None:
        return (x @ matrix.T).mul_(gain)
    # `alpha` would cost a pass over the matrix's gradient. A trace is checked against another made without gradients.
    if matrix.requires_grad and torch.is_grad_enabled() and not torch.jit.is_tracing():
        x, gain = x * gain, 1.0
    return torch.addmm(bias, x, matrix.T, beta=bias_gain, alpha=gain)


def _may_round(a: Tensor) -> bool:
    if a.dtype != torch.float32:
        return False
    if torch.compiler.is_compiling():  # it cannot trace the question below
        return True
    library = torch.backends.cuda if a.is_cuda else torch.backends.mkldnn
    return library.matmul.fp32_precision in ("tf32", "bf16")
