"""Finding a generator's encoder: a given file, the demo's, one in the cache, or one trained now."""

import os

from torch import nn

from stylegan_fast.models.generator import Generator


def find_encoder(
    G: Generator, path: str | os.PathLike[str] | None = None, *, cut: int | None = None, steps: int | None = None
) -> nn.Module:
    """A frozen module on the generator's device, from images [N, C, H, W] in [-1, 1] to latents [N, latent_dim]."""
    raise NotImplementedError
