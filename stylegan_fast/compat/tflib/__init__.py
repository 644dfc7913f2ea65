"""Stands in for `dnnlib.tflib`, the part of NVIDIA's TensorFlow StyleGAN that scripts call. It needs no TensorFlow."""

from typing import Any, BinaryIO

import numpy as np
import torch

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.compat.snapshots import read_snapshot
from stylegan_fast.compat.tflib.networks import DiscriminatorNetwork, GeneratorNetwork
from stylegan_fast.compat.tflib.running import Network
from stylegan_fast.compat.tflib.transforms import convert_images_from_uint8, convert_images_to_uint8
from stylegan_fast.compat.tflib.variables import run, set_vars
from stylegan_fast.devices import resolve_device

__all__ = [
    "GeneratorNetwork",
    "Network",
    "convert_images_from_uint8",
    "convert_images_to_uint8",
    "init_tf",
    "load_networks",
    "run",
    "set_vars",
]


def init_tf(config_dict: dict[str, Any] | None = None) -> None:
    """There is no session to start. The seed that the original would give its random noise goes to PyTorch."""
    settings = config_dict or {}
    if isinstance(seed := settings.get("rnd.np_random_seed"), int):
        np.random.seed(seed)
    if isinstance(seed := settings.get("rnd.tf_random_seed", seed), int):
        torch.manual_seed(seed)


def load_networks(
    f: Source | BinaryIO, device: torch.device | str | int | None = None, *, resolution: int | None = None
) -> tuple[GeneratorNetwork, Network | None, GeneratorNetwork]:
    """`(G, D, Gs)` as `pickle.load` gives them, from an open binary file or anything that `load_generator` takes."""
    device, snapshot = resolve_device(device), read_snapshot(f, resolution)
    return (
        GeneratorNetwork(snapshot.G.to(device), "G", snapshot.arguments.get("G")),
        None if snapshot.D is None else DiscriminatorNetwork(snapshot.D.to(device)),
        GeneratorNetwork(snapshot.G_ema.to(device), "Gs", snapshot.arguments.get("Gs")),
    )
