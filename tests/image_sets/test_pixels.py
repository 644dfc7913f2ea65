"""Pictures as people save them."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from stylegan_fast import InputError
from stylegan_fast.data import decoding, open_images
from tests.image_sets.support import IMAGES, encoded, raw_png, read, refusal

IMAGE = IMAGES[0]
GREY = IMAGE[..., 0]


@pytest.fixture
def file(tmp_path):
    def write(content, name="picture.png"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


def orientation(value):
    (exif := Image.Exif())[0x0112] = value
    return exif


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "PPM", "WEBP", "JPEG2000"])
def test_a_format_is_known_by_its_contents(file, format):
    content = encoded(IMAGE, format, lossless=True)
    assert (read(file(content, "IMG_1.JPG")) == IMAGE).all()
    assert (read(file(content, "download")) == IMAGE).all()


def test_grey_palette_bilevel_and_cmyk_become_rgb(file):
    assert (read(file(encoded(GREY))) == GREY[..., None]).all()
    assert (read(file(encoded(GREY > 99))) == 255 * (GREY > 99)[..., None]).all()
    (indexed := Image.frombytes("P", (8, 8), bytes(range(64)))).putpalette(IMAGE.tobytes())
    assert (read(file(encoded(indexed))) == IMAGE).all()
    assert (read(file(encoded(Image.fromarray(IMAGE).convert("CMYK"), "TIFF"))) == IMAGE).all()
    orange = Image.new("RGB", (8, 8), (250, 120, 10)).convert("CMYK")
    assert read(file(encoded(orange, "JPEG")))[0, 0, 0] == pytest.approx((250, 120, 10), abs=2)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_not_clipped(file, format):
    assert (read(file(encoded(GREY.astype(np.uint16) * 257, format))) == GREY[..., None]).all()


def test_sixteen_bit_colour(file):
    rows = [row.tobytes() for row in (IMAGE.astype(np.uint16) * 257).astype(">u2")]
    assert (read(file(raw_png(8, 8, 16, 2, rows))) == IMAGE).all()


def test_transparency_is_laid_over_white_unless_asked_for(file):
    alpha = IMAGES[1, ..., :1]
    path = file(encoded(rgba := np.concatenate([IMAGE, alpha], 2)))
    assert read(path)[0] == pytest.approx(IMAGE * (alpha / 255) + (255 - alpha), abs=1)
    assert (read(path, channels=4) == rgba).all()
    assert (read(file(encoded(IMAGE)), channels=4)[..., 3] == 255).all()
    for picture, clear in [(Image.new("P", (8, 8)), 0), (Image.new("I;16", (8, 8), 9), 9), (Image.new("1", (8, 8)), 0)]:
        assert (read(file(encoded(picture, transparency=clear))) == 255).all()


def test_one_channel_is_luma(file):
    assert read(file(encoded(IMAGE)), channels=1)[0, ..., 0] == pytest.approx(IMAGE @ [0.299, 0.587, 0.114], abs=0.51)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("value", range(1, 9))
def test_a_tagged_photo_equals_its_upright_twin(file, format, value):
    path = file(encoded(np.concatenate(IMAGES[:2])[:13], format, exif=orientation(value)))
    with Image.open(path) as picture:
        twin = np.asarray(ImageOps.exif_transpose(picture))
    assert (read(path) == read(twin)).all()
    assert (value == 1) == (read(path) == read(file(encoded(np.concatenate(IMAGES[:2])[:13], format), "b.png"))).all()


def test_junk_in_exif_or_the_profile_is_ignored(file):
    assert (read(file(encoded(IMAGE, exif=b"Exif\0\0junk junk", icc_profile=b"junk"))) == IMAGE).all()


def test_a_colour_profile_is_converted_to_srgb(file):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert (read(file(encoded(IMAGE, icc_profile=srgb))) == IMAGE).all()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    for name in ("sRGB", "sBGR"):  # its name is no proof of what a profile is
        profile = swapped.replace("sRGB".encode("utf-16-be"), name.encode("utf-16-be"))
        assert np.abs(read(file(encoded(IMAGE, icc_profile=profile))) - IMAGE[..., ::-1].astype(int)).max() <= 1


def test_the_central_square_is_resized_with_lanczos(file):
    for axis in (0, 1):
        path = file(encoded(np.concatenate([IMAGES[1], IMAGE, IMAGES[2]], axis)))
        assert (read(path) == IMAGE).all()
        assert (read(path, size=5) == np.asarray(Image.fromarray(IMAGE).resize((5, 5), Image.LANCZOS))).all()


@pytest.mark.parametrize("value", [1, 6])
def test_a_large_jpeg_is_reduced_while_decoded(file, monkeypatch, value):
    photo = Image.fromarray(IMAGE).resize((803, 605), Image.BICUBIC)
    path = file(encoded(photo, "JPEG", quality=95, exif=orientation(value)))
    whole = read(path, size=16).astype(int)
    monkeypatch.setattr(decoding, "LARGE_PIXELS", 10_000)
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100_000)
    assert np.abs(read(path, size=16) - whole).mean() < 1
    assert open_images(path).size == 605
    assert "803 x 605 pixels" in refusal(file(encoded(photo, "JPEG", progressive=True)), size=16)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (encoded(IMAGE)[:150], "truncated"),
        (encoded(np.tile(IMAGE, (4, 4, 1)), "JPEG")[:-200], "truncated"),
        (struct.pack(">I", 24) + b"ftypheic\0\0\0\0mif1heic", "HEIC"),
        (struct.pack(">I", 24) + b"ftypmif1\0\0\0\0mif1heic", "HEIC"),
        (b"<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not an image"),
        (encoded(GREY.astype(np.float32), "TIFF"), "floating-point"),
        (raw_png(9000, 9000, 8, 2, []), "9000 x 9000 pixels; the limit is"),
        (raw_png(10**5, 10**5, 8, 2, []), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_named_with_its_cause(file, content, cause):
    file(encoded(IMAGE), "good.png")
    path = file(content, "IMG_2.HEIC")
    message = refusal(path.parent, size=8)
    assert str(path) in message
    assert cause in message.replace(str(path), "")


def test_masks_keep_their_stored_values_and_size(file):
    small, large = np.arange(12, dtype=np.uint8).reshape(3, 4), np.arange(12, dtype=np.uint16).reshape(3, 4) * 1000
    palette = Image.fromarray(small)
    palette.putpalette(IMAGE.tobytes())
    cases = [
        (encoded(palette, transparency=0), small),
        (encoded(large), large),
        (encoded(large.astype(np.int32) * 100, "TIFF"), large.astype(np.int32) * 100),
        (encoded(small > 5), small > 5),
        (encoded(np.dstack([small] * 3)), small),
        (raw_png(2, 1, 4, 0, [b"\x3f"]), [[3, 15]]),
        (b"P5 2 1 20 \x03\x14", [[3, 20]]),
    ]
    for content, values in cases:
        (mask,) = open_images(file(content)).masks()
        assert mask.tolist() == np.asarray(values).astype(int).tolist()
    stack = np.arange(2 * 5 * 6).reshape(2, 5, 6)
    assert (np.stack(list(open_images(stack).masks([1, 0]))) == stack[::-1]).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encoded(IMAGE), "colour"),
        (encoded(GREY, "JPEG"), "JPEG"),
        (encoded(GREY, "WEBP"), "lossy WEBP"),
        (encoded(GREY, "TIFF", compression="jpeg"), "lossy TIFF"),
    ],
    ids="abcd",
)
def test_what_cannot_be_a_mask_is_refused(file, content, cause):
    with pytest.raises(InputError, match=rf"picture\.png: .*{cause}"):
        list(open_images(file(content)).masks())


def raw_tiff(bits, photometric, pixels):
    """Grey, 2 x 2."""
    tags = {256: 2, 257: 2, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 2, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "content",
    [raw_tiff(12, 1, bytes.fromhex("000fff333ccc")), raw_tiff(16, 0, bytes.fromhex("ffff0000cccc3333"))],
    ids=["12 bits", "white is zero"],
)
def test_a_deep_tiff_has_its_own_black_and_white(file, content):
    assert read(file(content), channels=1).flatten().tolist() == [0, 255, 51, 204]


def test_32_bit_pixels_are_not_taken_for_16(file):
    deep = Image.fromarray(GREY).convert("I")
    assert "unknown range" in refusal(deep)
    assert "unknown range" in refusal(file(encoded(deep, "TIFF")))
    assert (next(open_images(deep).masks()) == GREY).all()
    assert open_images(deep).fingerprint() != open_images(deep.rotate(90)).fingerprint()


def test_a_lossless_webp_is_a_mask(file):
    assert (next(open_images(file(encoded(GREY, "WEBP", lossless=True))).masks()) == GREY).all()
