"""Turning a user's choice of device into one that exists."""

import os

import torch

from stylegan_fast.errors import InputError


def resolve_device(device: torch.device | str | int | None = None) -> torch.device:
    """None or "auto" is a GPU if there is one, else the CPU. Under `torchrun`, a bare "cuda" is the rank's own."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        resolved = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
    except RuntimeError:
        raise InputError(f"{device!r} is not a device; try cpu, cuda or cuda:1") from None
    if resolved.type == "cpu":
        return torch.device("cpu")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator and accelerator.type == resolved.type else 0
    if (resolved.index or 0) >= count:
        raise InputError(f"device {resolved} is not available: PyTorch sees {count} {resolved.type} devices")
    if resolved.index is not None:
        return resolved
    rank = os.environ.get("LOCAL_RANK")
    return torch.device(resolved.type, int(rank) % count if rank else torch.accelerator.current_device_index())
