"""Style mixing: one image's styles with some layers taken from another."""

import itertools

from PIL import Image

from stylegan_fast.errors import InputError
from stylegan_fast.figures.drawing import draw
from stylegan_fast.figures.layers import LayersLike, named_layers, parse_layers
from stylegan_fast.figures.origins import OriginsLike, few_origins, origin_ws
from stylegan_fast.figures.sheet import Group, Sheet, tile_size
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.sampling.stream import Look


def mix(
    G: Generator,
    rows: OriginsLike,
    columns: OriginsLike,
    *layers: LayersLike,
    truncation_psi: float = 0.7,
    truncation_cutoff: int | None = None,
    label: int | None = None,
    size: int | None = None,
) -> Image.Image:
    """Each row's seed (source A) with some layers' styles from each column's seed (source B).

    Each of `layers` gives a block of rows: "coarse", "middle" or "fine" (by default all three), "0-3,6", or integers.
    `rows` and `columns` may also be a file of latents, or a list of files and seeds. Stored w is not truncated.
    """
    require_generator(G)
    if G.num_ws == 1:
        raise InputError("this network has no styles to mix: its latent enters at the first layer only")
    sources = few_origins(G, rows), few_origins(G, columns)
    row_labels, column_labels = ([origin.label for origin in origins] for origins in sources)
    sets = [found for given in layers for found in parse_layers(G, given)] or list(named_layers(G).values())
    blocks = [Group(row_labels, f"{s.name.title() or 'Styles'} from B", f"{s}, {s.resolutions}") for s in sets]
    sheet = Sheet(
        tile_size(G.img_resolution, size),
        [Group([""]), *blocks],
        [Group([""], "Source A"), Group(column_labels, "Source B")],
    )
    look = Look(truncation_psi, truncation_cutoff, label)
    a, b = (origin_ws(G, origins, look) for origins in sources)
    sheet.fill(0, 1, draw(G, b))
    for row, (taken, w) in enumerate(itertools.product(sets, a), 1):
        ws = w.repeat(1 + len(b), 1, 1)
        ws[1:, taken.indices] = b[:, taken.indices]
        sheet.fill(row, 0, draw(G, ws))
    return sheet.image
