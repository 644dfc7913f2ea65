"""The one rule that turns any picture into square 8-bit sRGB pixels, and the one that reads it as class indices."""

import functools
import io
import itertools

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
_SHALLOW_GREYS = {"L;2": 3, "L;4": 15}  # Pillow's raw modes, and their largest values


def to_pixels(picture: Image.Image, size: int, channels: int) -> np.ndarray:
    """uint8 [size, size, channels]"""
    profile = picture.info.get("icc_profile")
    picture = _in_eight_bits(_central_square(_upright(picture)), *_black_and_white(picture))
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
    if _is_lossy(picture):
        raise InputError(f"it is a lossy {picture.format}, whose compression changes class indices; save masks as PNG")
    largest = _stretched_from(picture)
    values = plain_mask(np.asarray(_upright(picture)))
    if largest is None:
        return values
    return np.rint(values * (largest / (255 if values.dtype == np.uint8 else 65535))).astype(values.dtype)


def _is_lossy(picture: Image.Image) -> bool:
    if picture.format == "WEBP" and (file := getattr(picture, "fp", None)):
        file.seek(0)
        return b"VP8L" not in file.read()  # the chunk that holds lossless pixels
    return picture.format in ("JPEG", "MPO", "AVIF") or "jpeg" in str(picture.info.get("compression"))


def _stretched_from(picture: Image.Image) -> int | None:
    """The largest value that the file can hold, if Pillow will stretch its values to fill 8 or 16 bits."""
    for decoder, _, _, arguments in getattr(picture, "tile", [])[:1]:
        if decoder.startswith("ppm") and picture.mode != "1":
            return int(arguments[-1])
        return _SHALLOW_GREYS.get(arguments[0] if isinstance(arguments, tuple) else arguments)
    return None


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


def _black_and_white(picture: Image.Image) -> tuple[int, int]:
    """Their values, if the picture is grey with over 8 bits. Pillow leaves a TIFF's as they are stored."""
    if picture.mode == "F":
        raise InputError("its pixels are floating-point numbers of unknown range; save it with 8 or 16 bits")
    if picture.mode == "I" and picture.format not in ("PPM", "PNG"):  # those two have 16 bits
        raise InputError("its pixels are signed or 32-bit numbers of unknown range; save it with 8 or 16 bits")
    tags = getattr(picture, "tag_v2", {})
    largest = 2 ** tags.get(ExifTags.Base.BitsPerSample, [16])[0] - 1
    return (largest, 0) if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else (0, largest)


def _in_eight_bits(picture: Image.Image, black: int, white: int) -> Image.Image:
    """Pillow's own conversion clips deep grey to 255."""
    if not picture.mode.startswith("I"):
        return picture.convert("L") if picture.mode == "1" and not picture.has_transparency_data else picture
    values, levels = np.asarray(picture), np.rint((np.arange(2**16) - black) * (255 / (white - black)))
    reduced = Image.fromarray(levels.clip(0, 255).astype(np.uint8)[values])
    if (clear := picture.info.get("transparency")) is not None:
        reduced.putalpha(Image.fromarray(values != clear))
    return reduced


@functools.lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or describes other channels, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None
    # There are many sRGB profiles, under many names. Converting from them would cost time and add rounding.
    colours = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
