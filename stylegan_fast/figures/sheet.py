"""Laying out square images in labelled rows and columns."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stylegan_fast.errors import InputError
from stylegan_fast.pictures import to_pillow
from stylegan_fast.sampling.outputs import MAX_PICTURE_PIXELS

PAPER, INK, FAINT_INK, RULE = "white", "#1a1a1a", "#555555", "#b4b4b4"
MAX_TILES = 4096  # along one side


class Group(NamedTuple):
    """Neighbouring rows or columns, with a label for each and a title and a note for them all."""

    labels: Sequence[str]
    title: str = ""
    note: str = ""


class Sheet:
    """`image` starts with the labels in place and is then filled, so one batch of images is held at a time."""

    def __init__(self, size: int, rows: Sequence[Group], columns: Sequence[Group], smooth: bool = True) -> None:
        self.size, self.smooth = size, smooth
        self.text_size = text_size(size)
        self.gap, self.group_gap, self.line = max(2, size // 64), self.text_size, round(1.4 * self.text_size)
        (ys, height), (xs, width) = self._places(rows), self._places(columns)
        left, top = (self.text_size // 2 + self._band_depth(groups) for groups in (rows, columns))
        whole = (left + width + self.text_size, top + height + self.text_size)
        if whole[0] * whole[1] > MAX_PICTURE_PIXELS:
            raise InputError(
                f"the figure would be {whole[0]} x {whole[1]} px, over the limit of {MAX_PICTURE_PIXELS} pixels; "
                "use fewer images or a smaller --size (size=)"
            )
        self.xs, self.ys = [left + x for x in xs], [top + y for y in ys]
        self.image = Image.new("RGB", whole, PAPER)
        self.image.paste(self._band(columns), (left, self.text_size // 2))
        upwards = [group._replace(labels=group.labels[::-1]) for group in reversed(rows)]  # as turned text reads
        self.image.paste(self._band(upwards).transpose(Image.Transpose.ROTATE_90), (self.text_size // 2, top))

    def fill(self, row: int, first_column: int, images: Iterable[np.ndarray]) -> None:
        """Pastes uint8 images [H, W, C] along a row."""
        for column, image in enumerate(images, first_column):
            self.image.paste(tile(image, self.size, self.smooth), (self.xs[column], self.ys[row]))

    def _places(self, groups: Sequence[Group]) -> tuple[list[int], int]:
        """Where each tile starts along one side, and that side's length."""
        starts, at = [], 0
        for group in groups:
            starts += [at + index * (self.size + self.gap) for index in range(len(group.labels))]
            at = starts[-1] + self.size + self.group_gap
        return starts, at - self.group_gap

    def _band_depth(self, groups: Sequence[Group]) -> int:
        titles, notes = any(group.title for group in groups), any(group.note for group in groups)
        return self.line * (1 + titles + notes) + self.gap * (1 + titles)

    def _band(self, groups: Sequence[Group]) -> Image.Image:
        starts, length = self._places(groups)
        band = Image.new("RGB", (length, self._band_depth(groups)), PAPER)
        pen, rule = ImageDraw.Draw(band), band.height - self.line - self.gap - 1
        for group in groups:
            own, starts = starts[: len(group.labels)], starts[len(group.labels) :]
            for start, label in zip(own, group.labels, strict=True):
                write(pen, label, (start, rule + 1, start + self.size, rule + 1 + self.line), self.text_size, FAINT_INK)
            if group.title:
                first, last = own[0], own[-1] + self.size
                pen.rectangle((first, rule - self.gap // 2 + 1, last - 1, rule), RULE)
                write(pen, group.title, (first, 0, last, self.line), round(1.15 * self.text_size), INK)
                write(pen, group.note, (first, self.line, last, 2 * self.line), self.text_size, FAINT_INK)
        return band


def tile_size(resolution: int, wanted: int | None, most: int = 512) -> int:
    """Small images are enlarged to leave room for a label."""
    if wanted is not None and not 4 <= wanted <= 8192:
        raise InputError(f"size is {wanted}; expected 4 to 8192 px")
    return wanted or min(max(resolution, 128), most)


def text_size(size: int) -> int:
    return max(10, round(1.2 * size**0.5), size // 16)


def require_few(name: str, count: int, least: int = 1) -> int:
    if not least <= count <= MAX_TILES:
        raise InputError(f"this figure takes {least} to {MAX_TILES} {name}, not {count}")
    return count


def tile(image: np.ndarray, size: int, smooth: bool = True) -> Image.Image:
    """Without `smooth`, an enlarged image shows its pixels as they are."""
    resample = Image.Resampling.LANCZOS if smooth or size < len(image) else Image.Resampling.NEAREST
    return to_pillow(image).convert("RGB").resize((size, size), resample)


def write(pen: ImageDraw.ImageDraw, text: str, box: tuple[int, int, int, int], size: int, ink: str) -> None:
    """Centres a line of text in a box, smaller than `size` if it would not fit."""
    left, top, right, bottom = box
    while size > 4 and pen.textlength(text, _font(size)) > right - left:
        size -= 1
    pen.text(((left + right) // 2, (top + bottom) // 2), text, ink, _font(size), anchor="mm")


@functools.lru_cache
def _font(size: int) -> Any:
    """Matplotlib's, so figures look the same on every machine. Pillow's own has no accented letters."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
