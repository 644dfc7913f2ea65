"""From a file's bytes to a picture. Errors give the cause; callers add which file it is."""

import contextlib
import math
import re
import threading
from collections.abc import Iterator
from typing import IO

from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from stylegan_fast.errors import InputError

MAX_FILE_BYTES = 2**29
MAX_PIXELS = 2**26
MAX_JPEG_PIXELS = 2**28  # a baseline JPEG can be reduced while it is decoded
LARGE_PIXELS = 2**22
_REDUCTION_MARGIN = 3  # times the wanted size: the final resize then hides how a large JPEG was reduced
_HUGE_PIXELS = 2**24

# Pillow knows many more, some of which start other programs.
_FORMATS = ("PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
# HEIC and JPEG XL are listed so that a folder of them is refused by name, not passed over.
SUFFIXES = tuple(
    f".{suffix}"
    for suffix in re.findall(
        r"\w+", "png jpg jpeg jpe jfif webp bmp gif tif tiff ppm pgm pbm pnm jp2 j2k jpx jpf avif heic heif hif jxl"
    )
)
_IMPOSTORS = {
    rb"\Z": "the file is empty",
    rb"(?s).{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)": "it is a HEIC photo, which cannot be read; export it as JPEG or PNG",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "it is a JPEG XL image, which cannot be read; export it as JPEG or PNG",
    rb"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` in its repository",
    rb"(\xef\xbb\xbf)?\s*<": "it is a web page or other markup, not an image",
}

_one_huge_picture = threading.Lock()


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"it takes {size:,} bytes; the limit for an image is {MAX_FILE_BYTES // 2**20} MiB")


@contextlib.contextmanager
def open_picture(file: IO[bytes], size: int | None) -> Iterator[Image.Image]:
    """The first frame. Given the `size` that it is wanted at, a large JPEG comes as its central square at that size."""
    with identify(file) as picture:
        if picture.format == "TIFF" and picture.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:
            raise InputError("it starts with a small preview, as a camera's raw file does; export it as JPEG or PNG")
        width, height = picture.size
        pixels = held = width * height
        reduction = None
        if picture.format == "JPEG" and size and LARGE_PIXELS < pixels <= MAX_JPEG_PIXELS:
            reduction = picture.draft(None, (size * _REDUCTION_MARGIN,) * 2)
            if not picture.info.get("progressive"):
                held = picture.width * picture.height
        if held > MAX_PIXELS:
            raise InputError(f"it has {width} x {height} pixels; the limit is {MAX_PIXELS:,}, so scale it down first")
        with _one_huge_picture if held > _HUGE_PIXELS else contextlib.nullcontext():
            if size and reduction and picture.width < width:
                yield _square_of_reduced(picture, *reduction[1][2:], size)
            else:
                yield picture


def _square_of_reduced(picture: Image.Image, width: float, height: float, size: int) -> Image.Image:
    """A reduced JPEG's extent is fractional, and cropping whole pixels would shift it."""
    side = min(width, height)
    (left, x), (top, y) = (divmod((length - side) / 2, 1) for length in (width, height))
    around = picture.crop((left, top, math.ceil(left + x + side), math.ceil(top + y + side)))
    return around.resize((size, size), Image.Resampling.LANCZOS, (x, y, x + side, y + side))


def identify(file: IO[bytes]) -> Image.Image:
    """Reads the header alone."""
    file.seek(0)
    head = file.read(32)
    file.seek(0)
    try:
        if head.startswith(b"\xff\xd8\xff"):  # Image.open takes a modern phone's photo for a decompression bomb
            return JpegImagePlugin.JpegImageFile(file)
        Image.init()
        return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError:
        raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels, so scale it down first") from None
    except UnidentifiedImageError:
        known = (cause for signature, cause in _IMPOSTORS.items() if re.match(signature, head))
        raise InputError(next(known, f"it is damaged or not an image: it starts with {head[:12]!r}")) from None
