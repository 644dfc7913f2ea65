"""Where a figure's images come from: seeds, files of stored latents such as a projection's, or both."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.figures.drawing import few_seeds
from stylegan_fast.figures.sheet import require_few
from stylegan_fast.halves import require_nothing_skipped
from stylegan_fast.latents import SeedsLike, seeds_to_z
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.sampling.sources import load_latents
from stylegan_fast.sampling.stream import Look

OriginsLike = SeedsLike | os.PathLike[str] | Iterable[SeedsLike | os.PathLike[str]]


class Origin(NamedTuple):
    label: str
    latent: Tensor  # z [z_dim], or stored w [num_ws, w_dim]

    @property
    def is_z(self) -> bool:
        return self.latent.ndim == 1


def few_origins(G: Generator, given: OriginsLike, least: int = 1) -> list[Origin]:
    """`given` is seeds, the path of a .npz or .npy file, or a list of these."""
    require_generator(G)
    require_nothing_skipped(G)
    parts = given if isinstance(given, list | tuple) else [given]
    if not any(isinstance(part, str | os.PathLike) for part in parts):
        parts = [given]
    origins = list(itertools.chain.from_iterable(_origins(G, part) for part in parts))
    require_few("seeds", len(origins), least)
    return origins


def origin_ws(G: Generator, origins: Sequence[Origin], look: Look) -> Tensor:
    """`look` applies to z. A stored w is a finished picture, which truncation would change."""
    drawn: Iterator[Tensor] = iter(())
    if zs := [origin.latent for origin in origins if origin.is_z]:
        look.check(G)
        drawn = iter(look.ws(G, torch.stack(zs)))
    return torch.stack([next(drawn) if one.is_z else Look().ws(G, one.latent[None], "w+")[0] for one in origins])


def _origins(G: Generator, part: Any) -> list[Origin]:
    if not (isinstance(part, os.PathLike) or (isinstance(part, str) and re.search(r"(?i)\.np[yz]$", part))):
        seeds = few_seeds(part)
        return [Origin(f"seed {seed}", z) for seed, z in zip(seeds, seeds_to_z(seeds, G.z_dim), strict=True)]
    stored, path = load_latents(G, part), Path(part)
    rows = stored.latents(np.arange(require_few("latents", len(stored))))
    name = path.resolve().parent.name if path.stem == "projected_w" else path.stem  # `invert` names the folder
    return [Origin(name if len(rows) == 1 else f"{name} {index}", row) for index, row in enumerate(rows)]
