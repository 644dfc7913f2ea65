"""The steps that all figures share: seeds to w, and w to images."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.batching import choose_batch_size
from stylegan_fast.figures.sheet import require_few
from stylegan_fast.halves import require_nothing_skipped
from stylegan_fast.latents import Seeds, SeedsLike, seeds_to_z
from stylegan_fast.models.generator import Generator
from stylegan_fast.sampling.encoding import check_channels
from stylegan_fast.sampling.stream import Look


def few_seeds(seeds: SeedsLike, least: int = 1) -> list[int]:
    parsed = Seeds(seeds)
    require_few("seeds", len(parsed), least)
    return list(parsed)


def seed_labels(seeds: Iterable[int]) -> list[str]:
    return [f"seed {seed}" for seed in seeds]


def seed_ws(G: Generator, seeds: Iterable[int], look: Look) -> Tensor:
    look.check(G)
    require_nothing_skipped(G)
    return look.ws(G, seeds_to_z(seeds, G.z_dim))


def draw(G: Generator, ws: Tensor, noise_seeds: Tensor | None = None, **options: Any) -> Iterator[np.ndarray]:
    """A uint8 image [H, W, C] for each row of `ws`, a batch at a time, with the stored noise unless told otherwise."""
    check_channels(G.img_channels, "png")
    size = choose_batch_size(G)
    for first in range(0, len(ws), size):
        rows = slice(first, first + size)
        mode, seeds = ("const", None) if noise_seeds is None else ("random", noise_seeds[rows])
        with torch.no_grad():
            images = G.synthesis(ws[rows], mode, noise_seeds=seeds, uint8=True, **options)
        yield from images.cpu().numpy()
