"""Bringing a caller's arrays to a model's device and type."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_kernels.deferred import wide_dtype


def as_input(name: str, values: Any, shape: Sequence[int | None], like: Tensor) -> Tensor:
    """`values` as float32 (float64 for a float64 model) beside the parameter `like`. None in `shape` is the batch."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values)
    if tensor.ndim != len(shape) or any(
        want is not None and want != got for want, got in zip(shape, tensor.shape, strict=True)
    ):
        wanted = ", ".join("N" if size is None else str(size) for size in shape)
        raise InputError(f"{name} has shape {list(tensor.shape)}; this model takes [{wanted}]")
    return tensor.to(wide_dtype(like.dtype)).to(like.device)  # cast first: some devices have no float64
