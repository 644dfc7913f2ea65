"""Compiling the kernels of a first call in parallel."""

from collections.abc import Callable, Hashable

import torch

from stylegan_kernels import best_backend
from stylegan_kernels.backends import is_capturing
from stylegan_kernels.launching import rehearse

_rehearsed: set[Hashable] = set()


def rehearse_once(settings: Hashable, device: torch.device, function: Callable[[], object]) -> None:
    """`settings` is what decides the kernels. `function` must have no lasting effect, and read nothing on the host."""
    if settings not in _rehearsed and _compiles(device):
        _rehearsed.add(settings)
        rehearse(function)


def _compiles(device: torch.device) -> bool:
    return device.type == "cuda" and best_backend(device) != "reference" and not is_capturing(device)
