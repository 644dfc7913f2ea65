"""Bringing a caller's arrays to a model's device and type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_kernels.checks import fits
from stylegan_kernels.deferred import wide_dtype


def as_tensor(values: Any) -> Tensor:
    """Arrays are copied, because PyTorch cannot share one that is reversed or read-only."""
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))


def checked_psi(psi: Any) -> float | Tensor:
    """A tensor stays one, for its gradient."""
    if isinstance(psi, (np.ndarray, np.generic)) and psi.size == 1:
        psi = psi.item()
    if isinstance(psi, Tensor) and psi.numel() == 1:
        return psi.reshape(())
    if not (isinstance(psi, (int, float)) and -1e30 < psi < 1e30):
        raise InputError(f"psi is {psi!r:.80}; expected one finite number")
    return psi


def as_input(name: str, values: Any, shape: Sequence[int | None], like: Tensor) -> Tensor:
    """`values` as float32 (float64 for a float64 model) beside the parameter `like`. None in `shape` is the batch."""
    tensor = as_tensor(values)
    if not fits(tensor.shape, shape):
        wanted = ", ".join("N" if size is None else str(size) for size in shape)
        raise InputError(f"{name} has shape {list(tensor.shape)}; this model takes [{wanted}]")
    return tensor.to(wide_dtype(like.dtype)).to(like.device)  # cast first: some devices have no float64
