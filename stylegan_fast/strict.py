"""Making someone else's code compute in true float32, and leaving everything as it was."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from stylegan_fast.scopes import assigned


@contextlib.contextmanager
def strict_float32(device: torch.device) -> Iterator[None]:
    """No autocast, and no TF32 or bfloat16 inside products. PyTorch keeps the latter for the whole process."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    products = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    with (
        assigned((backends, cudnn, mkldnn), "fp32_precision", "none"),  # or an inherited value would be saved as own
        assigned(products, "fp32_precision", "ieee"),
        _older_switches_off(),
        torch.autocast(device.type, enabled=False),
    ):
        yield


@contextlib.contextmanager
def _older_switches_off() -> Iterator[None]:
    """Models read `allow_tf32`, as the compiler does, and that raises wherever it disagrees with `fp32_precision`."""
    cudnn, matmul = torch.backends.cudnn, torch.get_float32_matmul_precision()
    try:
        convolution = cudnn.allow_tf32
    except RuntimeError:  # it disagrees with "ieee"
        convolution = True
    cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        cudnn.allow_tf32 = convolution
        torch.set_float32_matmul_precision(matmul)
