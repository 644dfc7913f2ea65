"""StyleGAN on fused Triton and CUDA kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from stylegan_fast.errors import CheckpointError, InputError, NonFiniteImageError, UnreadableImageError

__version__ = "0.1.0"

# Imported on first use, so that `--help` does not wait for PyTorch.
_HOMES = {
    "Discriminator": "models.discriminator",
    "DiscriminatorConfig": "models.config",
    "Generator": "models.generator",
    "GeneratorConfig": "models.config",
    "LPIPS": "perception.lpips",
    "accelerate": "compat.acceleration",
    "evaluate": "metrics",
    "invert": "inversion",
    "load_discriminator": "checkpoints",
    "load_generator": "checkpoints",
    "sample": "sampling",
    "save_discriminator": "checkpoints",
    "save_generator": "checkpoints",
    "sweep": "sweeping",
    "train": "training",
    "train_classifiers": "training",
}
_PACKAGES = ("figures", "metrics")

if TYPE_CHECKING:
    from stylegan_fast import figures, metrics
    from stylegan_fast.checkpoints import load_discriminator, load_generator, save_discriminator, save_generator
    from stylegan_fast.compat.acceleration import accelerate
    from stylegan_fast.inversion import invert
    from stylegan_fast.metrics import evaluate
    from stylegan_fast.models.config import DiscriminatorConfig, GeneratorConfig
    from stylegan_fast.models.discriminator import Discriminator
    from stylegan_fast.models.generator import Generator
    from stylegan_fast.perception.lpips import LPIPS
    from stylegan_fast.sampling import sample
    from stylegan_fast.sweeping import sweep
    from stylegan_fast.training import train, train_classifiers

__all__ = [
    "LPIPS",
    "CheckpointError",
    "Discriminator",
    "DiscriminatorConfig",
    "Generator",
    "GeneratorConfig",
    "InputError",
    "NonFiniteImageError",
    "UnreadableImageError",
    "accelerate",
    "evaluate",
    "figures",
    "invert",
    "load_discriminator",
    "load_generator",
    "metrics",
    "sample",
    "save_discriminator",
    "save_generator",
    "sweep",
    "train",
    "train_classifiers",
]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
