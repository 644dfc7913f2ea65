"""Small image sets in every container. The tests of `stylegan_fast.data` are here, since tests/data holds fixtures."""

import io
import json
import struct
import tarfile
import zipfile
import zlib

import lmdb
import numpy as np
import pytest
from PIL import Image

from stylegan_fast import InputError
from stylegan_fast.data import open_images

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
CLASSES = [2, 0, 1, 1, 0, 2]


def encoded(picture, format="PNG", **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def raw_png(width, height, depth, colour_type, rows):
    """For the forms that Pillow reads but does not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def nvidia_files(labels=CLASSES):
    files = {f"0000{index // 4}/img{index:08d}.png": encoded(image) for index, image in enumerate(IMAGES)}
    pairs = labels and [[name, label] for name, label in zip(files, labels, strict=True)][::-1]
    return files | {"dataset.json": json.dumps({"labels": pairs}).encode()}


def as_folder(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


def as_zip(path, files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in reversed(files.items()):
            archive.writestr(name, content)
    return path


def as_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def as_lmdb(path, images):
    with lmdb.open(str(path), map_size=2**20) as database, database.begin(write=True) as transaction:
        for index, image in enumerate(images):
            transaction.put(b"%040x" % index, encoded(image, "WEBP", lossless=True))
    return path


def read(source, **options):
    return np.concatenate(list(open_images(source).batches(4, **options)))


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        read(source, **options)
    return str(caught.value)
