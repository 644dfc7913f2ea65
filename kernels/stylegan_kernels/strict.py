"""PyTorch's products in true float32, whatever the process-wide TF32 settings are, and without changing them."""

import torch
from torch import Tensor
from torch._subclasses import FakeTensor


def conv2d(
    x: Tensor, kernel: Tensor, *, stride: int = 1, padding: int = 0, groups: int = 1, transposed: bool = False
) -> Tensor:
    if isinstance(x, FakeTensor):  # only the shape is wanted, and in torch 2.11 the call below takes no symbolic one
        return torch.convolution(x, kernel, None, [stride] * 2, [padding] * 2, [1, 1], transposed, [0, 0], groups)
    cudnn = torch.backends.cudnn
    # The one entry point that takes `allow_tf32` as an argument. A transposed convolution would otherwise be
    # free to use atomics, so determinism is asked for too.
    return torch._convolution(
        x, kernel, None, [stride] * 2, [padding] * 2, [1, 1], transposed, [0, 0], groups,
        benchmark=cudnn.benchmark, deterministic=True, cudnn_enabled=cudnn.enabled, allow_tf32=False,
    )  # fmt: skip


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == torch.float32 and (torch.compiler.is_compiling() or _rounds_products(a)):
        return (a.double() @ b.double()).float()
    return a @ b


def _rounds_products(a: Tensor) -> bool:
    """`torch.compile` cannot trace this question."""
    library = torch.backends.cuda if a.is_cuda else torch.backends.mkldnn
    return library.matmul.fp32_precision in ("tf32", "bf16")
