"""Drawing what is missing: images, reconstructions, their segmentations, and the area that each class loses."""

import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from stylegan_fast.errors import InputError
from stylegan_fast.figures.sheet import PAPER, Group, Sheet, tile_size
from stylegan_fast.inversion.missing import MAX_CLASSES, ClassLoss, Missing
from stylegan_fast.pictures import chart_image

_OTHER = (225, 225, 225)  # classes too small to be listed


def draw_missing(missing: Missing, size: int | None = None) -> Image.Image:
    """A column for each example. The chart below them is also the key to the segmentations' colours."""
    from matplotlib import colormaps  # slow to import

    if not missing.examples:
        raise InputError("no class is dropped, so there is nothing to draw")
    size, losses = tile_size(missing.examples[0].images.shape[1], size, 256), missing.losses[:MAX_CLASSES]
    palette = np.full((len(missing.names), 3), _OTHER, np.uint8)
    distinct = colormaps["tab20"]([6, 0, 2, 8, 4, 10, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13], bytes=True)[:, :3]
    palette[[loss.number for loss in losses]] = distinct[: len(losses)]

    columns = [
        Group(["{:.1f}% to {:.1f}%".format(*it.areas[:, number]) for it in own], missing.names[number][:40])
        for number, own in itertools.groupby(missing.examples, lambda example: example.number)
    ]
    sides = ["real", "reconstruction"]
    sheet = Sheet(size, [Group(sides, "Image"), Group(sides, "Segmentation")], columns)
    for column, example in enumerate(missing.examples):
        masks = (
            np.asarray(Image.fromarray(palette[mask]).resize((size, size), Image.Resampling.NEAREST))
            for mask in example.masks
        )
        for row, picture in enumerate([*example.images, *masks]):
            sheet.fill(row, column, [picture])

    chart = _chart(losses, palette, min(max(sheet.image.width, 560), 900))
    whole = Image.new("RGB", (max(sheet.image.width, chart.width), sheet.image.height + chart.height), PAPER)
    whole.paste(sheet.image)
    whole.paste(chart, (0, sheet.image.height))
    return whole


def _chart(losses: Sequence[ClassLoss], palette: np.ndarray, width: int) -> Image.Image:
    from matplotlib.figure import Figure

    figure = Figure((width / 100, 0.8 + 0.28 * len(losses)), dpi=100, layout="constrained")
    panel, places = figure.subplots(), range(len(losses))
    colours = palette[[loss.number for loss in losses]] / 255
    panel.barh(places, [100 * loss.lost for loss in losses], color=colours)
    panel.scatter([-6] * len(losses), places, 90, colours, marker="s")
    panel.set_yticks(places, [loss.name[:24] for loss in losses], parse_math=False)
    notes = [f"{loss.lost:.0%} lost; area {loss.real:.1f}% to {loss.reconstructed:.1f}%" for loss in losses]
    panel.secondary_yaxis("right").set_yticks(places, notes)
    panel.set(xlim=(-12, 100), ylim=(len(losses) - 0.4, -0.6), xlabel="share of its pixels lost, %")
    return chart_image(figure)
