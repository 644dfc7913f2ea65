"""Where each layer's noise comes from in one call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.errors import InputError, require_choice
from stylegan_fast.models.arguments import as_tensor

NOISE_MODES = ("random", "const", "none")


class Noise(NamedTuple):
    """With no field set, no noise is added. With `seeds`, `maps` holds those that have been drawn already."""

    stored: bool = False  # each layer's own map, shared by the batch
    seeds: Tensor | None = None  # [N] int64
    maps: tuple[Tensor | None, ...] = ()  # for each layer of the network: [N or 1, 1, H, W], or None for no noise

    def rows(self, index: slice | Tensor) -> "Noise":
        """The noise of some samples of the batch."""
        maps = tuple(m if m is None or m.shape[0] == 1 else m[index] for m in self.maps)
        return Noise(self.stored, None if self.seeds is None else self.seeds[index], maps)


def check_noise_mode(mode: str) -> None:
    require_choice("noise_mode", mode, NOISE_MODES)


def choose_noise(
    mode: str,
    batch: int,
    device: torch.device,
    seeds: Tensor | Sequence[int] | None = None,
) -> Noise:
    """ "random" noise follows `seeds`, or draws them from PyTorch's generator for the device."""
    check_noise_mode(mode)
    if mode != "random":
        return Noise(stored=mode == "const")
    if seeds is None:
        return Noise(seeds=torch.randint(2**62, (batch,), device=device))
    seeds = as_tensor(seeds) if isinstance(seeds, np.ndarray) else torch.as_tensor(seeds)
    if seeds.shape != (batch,) or (batch and seeds.is_floating_point()):
        raise InputError(f"noise_seeds has shape {list(seeds.shape)} and type {seeds.dtype}; expected {batch} integers")
    return Noise(seeds=seeds.to(device, torch.int64))
