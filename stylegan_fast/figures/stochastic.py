"""What noise does: realisations of one latent, their spread, and noise in some layers only."""

import itertools
import math
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image

from stylegan_fast.errors import InputError
from stylegan_fast.figures.drawing import draw, few_seeds, seed_labels, seed_ws
from stylegan_fast.figures.layers import Layers, named_layers
from stylegan_fast.figures.sheet import Group, Sheet, require_few, tile_size
from stylegan_fast.latents import SeedsLike
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.sampling.stream import Look

# Black through red and yellow to white: brightness rises all the way, so the map also reads in grey.
_HEAT = np.array([(0, 0, 0), (90, 20, 100), (205, 65, 65), (250, 170, 30), (255, 255, 255)])


def noise(
    G: Generator,
    seeds: SeedsLike,
    *,
    shown: int = 3,
    realizations: int = 64,
    truncation_psi: float = 0.7,
    truncation_cutoff: int | None = None,
    label: int | None = None,
    size: int | None = None,
) -> Image.Image:
    """For each seed: `shown` draws of the noise, the per-pixel standard deviation over `realizations` of them, and
    the stored noise in all, no, the fine and the coarse layers."""
    require_generator(G)
    if not G.config.noise:
        raise InputError("this network has no noise inputs")
    seeds, size = few_seeds(seeds), tile_size(G.img_resolution, size, most=1024)
    require_few("realizations", realizations, max(2, require_few("draws to show", shown)))
    subsets = _subsets(G)
    draws = Group([f"draw {index + 1}" for index in range(shown)], "Random noise", "the same latent")
    stored = Group(list(subsets), "Stored noise", "in some layers only")

    def new_sheet(scale: str) -> Sheet:
        spread = Group([scale], "Deviation", f"over {realizations} draws")
        return Sheet(size, [Group(seed_labels(seeds))], [draws, spread, stored], smooth=False)

    new_sheet("")  # refuses a figure that is too large before any work; the scale is known only after it
    ws = seed_ws(G, seeds, Look(truncation_psi, truncation_cutoff, label)).split(1)
    noise_seeds = torch.arange(realizations)
    deviations = np.stack([pixel_deviation(draw(G, w.expand(realizations, -1, -1), noise_seeds)) for w in ws])
    white = max(1, math.ceil(np.percentile(deviations, 99.9)))
    sheet = new_sheet(f"white: {white} of 255")
    maps = [layer.noise_const[None, None] for layer in G.synthesis.layers]
    for row, w in enumerate(ws):
        partial = [draw(G, w, noise=[m if i in on else None for i, m in enumerate(maps)]) for on in subsets.values()]
        random = draw(G, w.expand(shown, -1, -1), noise_seeds[:shown])
        sheet.fill(row, 0, itertools.chain(random, [_heat_map(deviations[row] / white)], *partial))
    return sheet.image


def pixel_deviation(images: Iterable[np.ndarray]) -> np.ndarray:
    """[H, W]: the sample standard deviation of each pixel's mean over channels, in levels, by Welford's method."""
    count, mean, squares = 0, np.zeros(()), np.zeros(())
    for count, image in enumerate(images, 1):
        grey = image.mean(2)
        change = grey - mean
        mean = mean + change / count
        squares = squares + change * (grey - mean)
    return np.sqrt(squares / (count - 1)).astype(np.float32)


def _subsets(G: Generator) -> dict[str, list[int]]:
    fine = named_layers(G)["fine"]
    coarse = Layers("coarse", list(range(fine.indices[0])))
    parts = {f"{part.name} ({part.resolutions})": part.indices for part in (fine, coarse) if part.indices}
    return {"all": coarse.indices + fine.indices, "none": []} | parts


def _heat_map(shares: np.ndarray) -> np.ndarray:
    stops = np.linspace(0, 1, len(_HEAT))
    return np.stack([np.interp(shares, stops, channel) for channel in _HEAT.T], 2).round().astype(np.uint8)
