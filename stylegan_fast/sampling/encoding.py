"""Encoding uint8 images [H, W, C] as PNG and JPEG. Both release the GIL, so they scale over threads."""

import errno
import os
import struct
import zlib
from typing import IO

import numpy as np

from stylegan_fast.errors import InputError
from stylegan_fast.pictures import FIGURE_MARK, to_pillow

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channels: grey, grey and alpha, RGB, RGBA
_AVERAGE_FILTER = 3
_JPEG_END = b"\xff\xd9"


def check_channels(channels: int, extension: str) -> None:
    if channels not in ((1, 3) if extension == "jpg" else _PNG_COLOR_TYPES):
        raise InputError(f"this network's images have {channels} channels, which .{extension} cannot hold; use npy")


def write_png(image: np.ndarray, file: IO[bytes], is_figure: bool = False) -> None:
    """A PNG with one fixed filter and Huffman coding alone, and if it `is_figure` with `save_figure`'s mark.

    Generated images hold no repeats for deflate to find, and Pillow spends its time on that search and on trying
    every filter on every row, which it has no option to skip.
    """
    height, width, channels = image.shape
    padded = np.zeros((height + 1, (width + 1) * channels), np.uint8)
    padded[1:, channels:] = image.reshape(height, -1)
    left, above = padded[1:, :-channels], padded[:-1, channels:]
    rows = np.empty((height, 1 + width * channels), np.uint8)
    rows[:, 0] = _AVERAGE_FILTER
    mean = (left & above) + ((left ^ above) >> 1)  # rounded down, without leaving eight bits
    np.subtract(padded[1:, channels:], mean, out=rows[:, 1:])
    deflate = zlib.compressobj(1, memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOR_TYPES[channels], 0, 0, 0)
    file.write(_PNG_SIGNATURE)
    mark = [(b"tEXt", f"Software\0{FIGURE_MARK}".encode())] if is_figure else []
    pixels = deflate.compress(rows.data) + deflate.flush()
    for kind, body in ((b"IHDR", header), *mark, (b"IDAT", pixels), (b"IEND", b"")):
        file.writelines(
            [struct.pack(">I", len(body)), kind, body, struct.pack(">I", zlib.crc32(body, zlib.crc32(kind)))]
        )


def write_jpeg(image: np.ndarray, file: IO[bytes], quality: int) -> None:
    """`file` must be readable, and should be a real one: Pillow holds the GIL while it encodes into memory."""
    to_pillow(image).save(file, "JPEG", quality=quality)
    file.seek(-len(_JPEG_END), os.SEEK_END)
    if file.read() != _JPEG_END:  # Pillow does not notice when its last write is cut short
        raise OSError(errno.ENOSPC, "the disk took only part of a JPEG")
