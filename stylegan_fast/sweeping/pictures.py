"""A strip of samples for each checkpoint, of the same seeds, kept so that a report needs no generator."""

import io

import numpy as np
import torch
from PIL import Image

from stylegan_fast.batching import in_batches
from stylegan_fast.errors import InputError
from stylegan_fast.figures.sheet import tile
from stylegan_fast.latents import labels_of_seeds, seeds_to_z
from stylegan_fast.models.generator import Generator
from stylegan_fast.sampling.encoding import check_channels

COUNT, SIZE = 8, 128


def picture_name(weights: str) -> str:
    return f"{weights}.jpg"


@torch.no_grad()
def sample_strip(G: Generator, batch_size: int | None) -> bytes:
    """A JPEG, or nothing for a generator whose images cannot be shown. A conditional one takes its classes in turn."""
    try:
        check_channels(G.img_channels, "png")
        images = [image for seeds in in_batches(range(COUNT), batch_size or COUNT) for image in _draw(G, seeds)]
    except InputError:
        return b""
    size = min(SIZE, max(SIZE // 2, G.img_resolution))
    strip = Image.new("RGB", (COUNT * size, size))
    for at, image in enumerate(images):
        strip.paste(tile(image, size, smooth=False), (at * size, 0))
    strip.save(encoded := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return encoded.getvalue()


def _draw(G: Generator, seeds: list[int]) -> np.ndarray:
    c = labels_of_seeds(seeds, G.c_dim)
    return G(seeds_to_z(seeds, G.z_dim), c, noise_mode="const", uint8=True).cpu().numpy()
