"""Argument checks shared by the ops. Kernels take bare addresses, so nothing reaches them unchecked."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.weights import Weight

STORAGE_DTYPES = (torch.float16, torch.float32, torch.float64)

# Kernels index within one sample in 32 bits, and the batch is a launch grid's last axis.
MAX_SAMPLE_ELEMENTS = 2**30
MAX_KERNEL_BATCH = 65535
MAX_KERNEL_CHANNELS = 4096  # some tiles hold all the channels of a pixel


def fits(shape: Sequence[int], pattern: Sequence[int | None]) -> bool:
    if len(shape) != len(pattern):
        return False
    for axis, size in enumerate(pattern):  # noqa: SIM110 (a generator is twice as slow, and a call checks a hundred)
        if size is not None and size != shape[axis]:
            return False
    return True


def check_tensor(name: str, tensor: Tensor, shape: Sequence[int | None], device: torch.device) -> None:
    """`None` in `shape` stands for any size."""
    if not fits(tensor.shape, shape):
        wanted = ", ".join("*" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected [{wanted}]")
    if not tensor.is_floating_point():
        raise TypeError(f"{name} is {tensor.dtype}; expected a floating-point tensor")
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the input is on {device}")


def check_vector(name: str, vector: Weight, length: int, device: torch.device) -> None:
    """Any shape will do if it has `length` values: other projects store vectors as [1, C, 1, 1]."""
    if vector.flip and vector.stored.ndim < 2:
        raise ValueError(f"{name} has one axis, so it cannot be flipped")
    check_tensor(name, vector.stored if vector.stored.ndim == 1 else vector.stored.flatten(), (length,), device)


def check_deferred(x: Deferred, *, takes_secant: bool = False) -> None:
    check_tensor("x", x.raw, (None,) * 4, x.raw.device)
    batch, channels, height, width = x.raw.shape
    if channels * height * width == 0:
        raise ValueError(f"x has shape {list(x.raw.shape)}; only the batch may be empty")
    if x.affine is not None:
        check_tensor("x.affine", x.affine, (batch, 2, channels), x.raw.device)
    if x.risks is not None:
        check_tensor("x.risks", x.risks, (batch, None), x.raw.device)
    if x.secant is None:
        return
    if not takes_secant:
        raise ValueError("this op cannot carry x.secant")
    check_tensor("x.secant.step", x.secant.step, (batch,), x.raw.device)
    check_tensor("x.secant.raw", x.secant.raw, x.raw.shape, x.raw.device)
    if (x.affine is None) != (x.secant.affine is None) or x.secant.raw.dtype != x.raw.dtype:
        raise ValueError("x.secant must have the same type as x, and an affine exactly when x has one")
    if x.secant.affine is not None:
        check_tensor("x.secant.affine", x.secant.affine, (batch, 2, channels), x.raw.device)


def size_problem(batch: int, sample_elements: int, channels: int = 1) -> str | None:
    """Why no kernel can take a tensor of this size, if so."""
    if not 0 < batch <= MAX_KERNEL_BATCH:
        return f"kernels take batches of 1 to {MAX_KERNEL_BATCH}"
    if sample_elements > MAX_SAMPLE_ELEMENTS:
        return f"kernels take at most {MAX_SAMPLE_ELEMENTS} values a sample"
    if channels > MAX_KERNEL_CHANNELS:
        return f"kernels take at most {MAX_KERNEL_CHANNELS} channels"
    return None
