"""What this machine will run, and whether it gets the right numbers."""

import platform
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import torch

from stylegan_fast import __version__
from stylegan_fast.checkpoints import load_generator
from stylegan_kernels import backend_problems, best_backend
from stylegan_kernels.selftest import Check, check_kernels, compare

IMAGE_LIMIT = 3e-3


def describe_machine(device: torch.device) -> dict[str, Any]:
    """`backends` says why each cannot run, or None if it can."""
    triton = next(iter(metadata.distributions(name="triton")), None)
    return {
        "versions": {
            "stylegan-fast": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "triton": triton and triton.version,
        },
        "device": str(device),
        "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
        "backend": best_backend(device),
        "backends": backend_problems(device),
    }


def run_checks(device: torch.device) -> Iterator[Check]:
    """Each kernel against its reference, then the demo model's images against float64."""
    yield from check_kernels(device)
    G, truth = load_generator("demo", device), load_generator("demo", "cpu").double()
    z = torch.randn(2, G.z_dim, generator=torch.Generator().manual_seed(0))

    def replayed() -> torch.Tensor:
        return [G(z, noise_seeds=[0, 1]) for _ in range(3)][-1]  # on a GPU, the last comes from a graph

    yield compare("demo model", best_backend(device), IMAGE_LIMIT, replayed, lambda: truth(z, noise_seeds=[0, 1]))
