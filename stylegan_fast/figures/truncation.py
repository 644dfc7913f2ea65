"""The truncation trick: each image, through the mean image, to its opposite."""

import re
from collections.abc import Iterable

import torch
from PIL import Image

from stylegan_fast.errors import InputError
from stylegan_fast.figures.drawing import draw, few_seeds, seed_labels, seed_ws
from stylegan_fast.figures.sheet import Group, Sheet, require_few, tile_size
from stylegan_fast.latents import SeedsLike
from stylegan_fast.models.generator import Generator
from stylegan_fast.sampling.stream import Look


def truncate(
    G: Generator,
    seeds: SeedsLike,
    psis: str | Iterable[float] = (1, 0.7, 0.5, 0, -0.5, -1),
    *,
    truncation_cutoff: int | None = None,
    label: int | None = None,
    size: int | None = None,
) -> Image.Image:
    """A row for each seed and a column for each psi. `psis` may be text, such as "1,0.5,0"."""
    seeds, psis = few_seeds(seeds), _parse(psis)
    for psi in psis:
        Look(psi, truncation_cutoff, label).check(G)
    title = "Truncation" if truncation_cutoff is None else f"Truncation of the first {truncation_cutoff} layers"
    labels = [f"psi = {psi:g}" + (" (mean)" if psi == 0 and truncation_cutoff is None else "") for psi in psis]
    sheet = Sheet(tile_size(G.img_resolution, size), [Group(seed_labels(seeds))], [Group(labels, title)])
    for row, w in enumerate(seed_ws(G, seeds, Look(label=label)).split(1)):
        sheet.fill(row, 0, draw(G, torch.cat([G.mapping.truncate(w, psi, truncation_cutoff) for psi in psis])))
    return sheet.image


def _parse(psis: str | Iterable[float]) -> list[float]:
    if isinstance(psis, str) and ";" in psis and re.search(r"\d,\d", psis):
        raise InputError(f"psis is {psis!r:.60}; write decimals with a point, like 1,0.5,0,-1")
    try:
        items = re.findall(r"[^,;\s\[\]()]+", re.sub("[\u2013\u2212]", "-", psis)) if isinstance(psis, str) else psis
        values = [float(item) for item in items]
    except (ValueError, TypeError):
        raise InputError(f"psis is {psis!r:.60}; expected numbers like 1,0.5,0,-1") from None
    require_few("values of psi", len(values))
    return values
