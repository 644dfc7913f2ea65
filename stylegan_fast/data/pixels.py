"""The one rule that turns any picture into square 8-bit sRGB pixels, and the one that reads it as class indices."""

import functools
import io

import numpy as np
from PIL import ExifTags, Image, ImageCms

from stylegan_fast.errors import InputError

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by channels
_TURNS = dict(  # by EXIF orientation
    zip(
        range(2, 9),
        (
            Image.Transpose.FLIP_LEFT_RIGHT,
            Image.Transpose.ROTATE_180,
            Image.Transpose.FLIP_TOP_BOTTOM,
            Image.Transpose.TRANSPOSE,
            Image.Transpose.ROTATE_270,
            Image.Transpose.TRANSVERSE,
            Image.Transpose.ROTATE_90,
        ),
        strict=True,
    )
)
_GREY_STRETCH = {"L;2": 85, "L;4": 17}  # what Pillow multiplies a shallow grey PNG's values by


def to_pixels(picture: Image.Image, size: int, channels: int) -> np.ndarray:
    """uint8 [size, size, channels]"""
    profile = picture.info.get("icc_profile")
    picture = _in_eight_bits(_central_square(_upright(picture)))
    alpha = None
    if picture.has_transparency_data:
        picture = picture.convert("LA" if Image.getmodebase(picture.mode) == "L" else "RGBA")
        alpha, picture = picture.getchannel("A"), picture.convert(picture.mode[:-1])
    if picture.mode not in ("L", "RGB", "CMYK"):
        picture = picture.convert("RGB")
    if profile and (transform := _to_srgb(profile, picture.mode)):
        picture = transform.apply(picture)
    if picture.mode != (colours := MODES[channels].removesuffix("A")):
        picture = picture.convert(colours)
    if channels % 2 == 0:
        picture = Image.merge(MODES[channels], (*picture.split(), alpha or Image.new("L", picture.size, 255)))
    elif alpha is not None:
        picture = Image.composite(picture, Image.new(colours, picture.size, "white"), alpha)
    if picture.width != size:
        picture = picture.resize((size, size), Image.Resampling.LANCZOS)
    return np.asarray(picture).reshape(size, size, channels)


def to_mask(picture: Image.Image) -> np.ndarray:
    """The stored integers, [H, W]."""
    if picture.format == "JPEG":
        raise InputError("it is a JPEG, whose compression changes class indices; save masks as PNG")
    tiles = getattr(picture, "tile", None)
    stretch = _GREY_STRETCH.get(tiles[0][3], 1) if tiles and picture.format == "PNG" else 1
    values = plain_mask(np.asarray(_upright(picture)))
    return values // stretch if stretch > 1 else values


def plain_mask(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biu":
        raise InputError(f"it holds {values.dtype} values; a mask holds whole class indices")
    if values.ndim == 3:
        colours = values[..., : 1 if values.shape[2] < 3 else 3]
        if (colours != colours[..., :1]).any():
            raise InputError("it is a colour picture; a mask is a grey or palette image of class indices")
        values = values[..., 0]
    return values.astype(np.uint8 if values.dtype.kind == "b" else values.dtype.newbyteorder("="))


def _upright(picture: Image.Image) -> Image.Image:
    picture.load()  # a PNG's EXIF block may follow its pixels, and Pillow turns a TIFF by itself
    # Not ImageOps.exif_transpose, which also rewrites the other tags and fails on many cameras' odd ones.
    try:
        turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError):  # viewers, too, show a picture whose EXIF block is junk
        turn = None
    return picture if turn is None else picture.transpose(turn)


def _central_square(picture: Image.Image) -> Image.Image:
    if picture.width == picture.height:
        return picture
    side = min(picture.size)
    left, top = (picture.width - side) // 2, (picture.height - side) // 2
    return picture.crop((left, top, left + side, top + side))


def _in_eight_bits(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey to 255."""
    if picture.mode == "F":
        raise InputError("its pixels are floating-point numbers of unknown range; save it with 8 or 16 bits")
    if not picture.mode.startswith("I"):
        return picture.convert("L") if picture.mode == "1" and not picture.has_transparency_data else picture
    values = np.asarray(picture)
    if values.min() < 0 or values.max() >= 2**16:
        raise InputError("its pixels are 32-bit numbers of unknown range; save it with 8 or 16 bits")
    reduced = Image.fromarray(((np.arange(2**16) + 128) // 257).astype(np.uint8)[values])
    if (clear := picture.info.get("transparency")) is not None:
        reduced.putalpha(Image.fromarray(values != clear))
    return reduced


@functools.lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or describes other channels, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None
