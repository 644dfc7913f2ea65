"""Walking from one seed to the next: round the sphere in Z, or along a line in W."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_fast.figures.drawing import draw
from stylegan_fast.figures.origins import Origin, OriginsLike, few_origins, origin_ws
from stylegan_fast.figures.sheet import INK, PAPER, Group, Sheet, require_few, text_size, tile, tile_size, write
from stylegan_fast.latents import slerp
from stylegan_fast.models.generator import Generator
from stylegan_fast.sampling.stream import Look


def interpolate(
    G: Generator,
    seeds: OriginsLike,
    *,
    space: str = "w",
    steps: int = 8,
    truncation_psi: float = 0.7,
    truncation_cutoff: int | None = None,
    label: int | None = None,
    size: int | None = None,
) -> Image.Image:
    """A strip for each seed and the next: both ends, and the images between that cut the way into `steps` steps.

    `seeds` may also be a file of latents, or a list of files and seeds. Stored w is not truncated.
    """
    walk = _Walk(G, seeds, space, steps, Look(truncation_psi, truncation_cutoff, label))
    pairs = list(itertools.pairwise(walk.stops))
    title = "Spherical interpolation in Z" if walk.space == "z" else "Linear interpolation in W"
    sheet = Sheet(
        tile_size(G.img_resolution, size),
        [Group([_way(start, end) for start, end in pairs])],
        [Group([f"t = {t:.3g}" for t in walk.shares.tolist()], title)],
    )
    for row, (start, end) in enumerate(pairs):
        sheet.fill(row, 0, walk.images(start, end, walk.shares))
    return sheet.image


def interpolation_frames(
    G: Generator,
    seeds: OriginsLike,
    *,
    space: str = "w",
    steps: int = 50,
    loop: bool = True,
    caption: bool = True,
    truncation_psi: float = 0.7,
    truncation_cutoff: int | None = None,
    label: int | None = None,
    size: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Iterator[Image.Image]:
    """Frames, made as they are read: `steps` from each seed to the next, and with `loop` back to the first.

    No frame repeats: a loop stops one step short of its start, and any other walk ends on the last seed.
    `progress` is called with (frames made, frames in all).
    """
    walk = _Walk(G, seeds, space, steps, Look(truncation_psi, truncation_cutoff, label))
    size = tile_size(G.img_resolution, size, most=2048)
    pairs = list(itertools.pairwise(walk.stops + walk.stops[:1] if loop else walk.stops))

    def frames() -> Iterator[Image.Image]:
        for index, (start, end) in enumerate(pairs):
            text = f"{walk.space.upper()}: {_way(start, end)}"
            shares = walk.shares[:-1] if loop or index + 1 < len(pairs) else walk.shares
            for made, image in enumerate(walk.images(start, end, shares), index * steps + 1):
                if progress is not None:
                    progress(made, len(pairs) * steps + (not loop))
                yield _captioned(tile(image, size), text) if caption else tile(image, size)

    return frames()


class _Walk:
    def __init__(self, G: Generator, seeds: OriginsLike, space: str, steps: int, look: Look) -> None:
        self.G, self.stops, self.space, self.look = G, few_origins(G, seeds, least=2), space.lower(), look
        if self.space not in ("z", "w"):
            raise InputError(f"space is {space!r}; choose z or w")
        if any(stop.is_z for stop in self.stops):
            look.check(G)
        if self.space == "z" and (stored := next((stop for stop in self.stops if not stop.is_z), None)):
            raise InputError(f"{stored.label} is a stored w, which has no z; interpolate it in w")
        self.shares = torch.linspace(0, 1, require_few("steps", steps) + 1, dtype=torch.float64)

    def images(self, start: Origin, end: Origin, shares: Tensor) -> Iterator[np.ndarray]:
        if self.space == "z":
            a, b = start.latent, end.latent
            # The length matters to a conditional network, and to one that does not normalise its latents.
            ws = self.look.ws(self.G, slerp(a, b, shares) * a.norm().lerp(b.norm(), shares)[:, None])
        else:
            a, b = origin_ws(self.G, [start, end], self.look)
            ws = a.lerp(b, shares.to(a.dtype).to(a.device)[:, None, None])
        return draw(self.G, ws)


def _way(start: Origin, end: Origin) -> str:
    return f"{start.label} to {end.label.removeprefix('seed ') if start.label.startswith('seed ') else end.label}"


def _captioned(frame: Image.Image, text: str) -> Image.Image:
    size = text_size(frame.width)
    framed = ImageOps.expand(frame, (0, 0, 0, 2 * size), PAPER)
    write(ImageDraw.Draw(framed), text, (2, frame.height, framed.width - 2, framed.height), size, INK)
    return framed
