"""Images that are already decoded: arrays in memory or in NumPy files, and Pillow images."""

import contextlib
import hashlib
import math
import struct
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from stylegan_fast.checkpoints.zips import check_checksum, check_listing
from stylegan_fast.data.archives import check_zip_member
from stylegan_fast.data.decoding import MAX_PIXELS
from stylegan_fast.data.labels import checked_labels
from stylegan_fast.data.pixels import MODES, plain_mask, to_pixels
from stylegan_fast.data.store import OpenedFile, Store
from stylegan_fast.errors import InputError
from stylegan_fast.pictures import to_pillow

MAX_INFLATED_BYTES = 4 * 2**30
_MAX_CHECKED_BYTES = 2**28  # a larger array would have to be read whole each time that it is opened
_IMAGE_KEYS = ("images", "masks", "arr_0")


class Array(Store):
    def __init__(self, array: np.ndarray, origin: str, file: OpenedFile | None = None) -> None:
        self._origin, self._file, self._shape = origin, file, list(array.shape)
        self._images = _as_batch(np.asarray(array))

    def __len__(self) -> int:
        return len(self._images)

    def name(self, index: int) -> str:
        return f"{self._origin}[{index}]"

    def digest(self) -> bytes:
        if self._file is not None:
            return self._file.digest()
        digest = hashlib.sha256(f"{self._images.dtype.str}{self._images.shape}".encode())
        for image in self._images:
            digest.update(np.ascontiguousarray(image).data)
        return digest.digest()

    @contextlib.contextmanager
    def picture(self, index: int, size: int | None = None) -> Iterator[Image.Image]:
        if problem := self._why_not_pictures():
            raise InputError(problem)
        yield to_pillow(self._images[index])

    def shorter_side(self, index: int) -> int:
        return min(self._images.shape[1:3])

    def mask(self, index: int) -> np.ndarray:
        return plain_mask(self._images[index])

    def ready(self, size: int, channels: int) -> np.ndarray | None:
        fits = self._images.shape[1:] == (size, size, channels) and not self._why_not_pictures()
        return self._images if fits else None

    def _why_not_pictures(self) -> str | None:
        if self._images.dtype != np.uint8:
            return (
                f"its values are {self._images.dtype}, whose range is unknown; pass uint8, "
                "which for values in [-1, 1] is (x * 127.5 + 128).clip(0, 255)"
            )
        if len(self._shape) == 3 and self._shape[0] == len(self) and len(self) in (3, 4):
            return f"its shape {self._shape} could be one colour image or {len(self)} grey ones; pass four dimensions"
        return None


class Picture(Store):
    """One Pillow image."""

    def __init__(self, picture: Image.Image, name: str) -> None:
        self._picture, self._name, self._lock = picture, name, threading.Lock()

    def __len__(self) -> int:
        return 1

    def name(self, index: int) -> str:
        return self._name

    def digest(self) -> bytes:
        with self.picture(0) as picture:
            seen = picture.convert("I;16") if picture.mode == "I" else picture  # 32 bits will do for a mask
            return hashlib.sha256(to_pixels(seen, min(seen.size), 4).tobytes() + picture.tobytes()).digest()

    @contextlib.contextmanager
    def picture(self, index: int, size: int | None = None) -> Iterator[Image.Image]:
        with self._lock:  # it may still have to read its file
            yield self._picture

    def shorter_side(self, index: int) -> int:
        return min(self._picture.size)


def open_npy(path: Path) -> Array:
    opened = OpenedFile(str(path))
    with path.open("rb") as file:
        return Array(_mapped(path, file, path.stat().st_size), str(path), opened)


def open_npz(path: Path, archive: zipfile.ZipFile) -> Array:
    opened = OpenedFile(str(path))
    check_listing(archive, archive.infolist())
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    others = [key for key in members if key not in ("labels", "label_names")]
    key = next((key for key in _IMAGE_KEYS if key in members), others[0] if len(others) == 1 else None)
    if key is None:
        raise InputError(f"it holds {', '.join(members):.200}; name the array of images `images`")
    images = Array(array := _member(path, archive, members[key]), str(path), opened)
    if key == "arr_0" and (second := members.get("arr_1")):
        check_zip_member(second)
        with archive.open(second) as stream:
            shape, _, dtype = _layout(stream)
        if (dtype, shape[1:]) == (array.dtype, array.shape[1:]):
            raise InputError("arr_0 and arr_1 both look like images; save one array, such as their concatenation")
    if "labels" in members:
        labels = np.array(_member(path, archive, members["labels"]))
        if labels.dtype.kind in "US" and labels.ndim == 1:
            names, labels = np.unique(labels.astype(str), return_inverse=True)
            images.label_names = names.tolist()
        elif "label_names" in members:
            images.label_names = _member(path, archive, members["label_names"]).astype(str).ravel().tolist()
        is_column = labels.shape[1:] == (1,) and labels.dtype.kind in "iu"  # as Keras stores CIFAR's classes
        images.labels = labels = checked_labels(labels[:, 0] if is_column else labels, len(images))
        if images.label_names is not None and labels.ndim == 1 and labels.max() >= len(images.label_names):
            raise InputError(f"it has the label {labels.max()}, but only {len(images.label_names)} label_names")
    return images


def _member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    check_zip_member(member)
    if member.compress_type == zipfile.ZIP_STORED:  # np.load cannot map it
        if member.file_size <= _MAX_CHECKED_BYTES:
            check_checksum(archive, member)
        with path.open("rb") as file:
            file.seek(member.header_offset + 26)  # the lengths of the local header's name and extra field
            start = file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
            return _mapped(path, file, start + member.file_size)
    if member.file_size > MAX_INFLATED_BYTES:
        raise InputError(
            f"{member.filename} unpacks to {member.file_size:,} bytes, and the limit for a compressed array is "
            f"{MAX_INFLATED_BYTES // 2**30} GiB; unzip it, since a .npy file of any size is read in place"
        )
    with archive.open(member) as stream:
        _header(stream, member.file_size)
        stream.seek(0)
        return np.lib.format.read_array(stream)


def _mapped(path: Path, file: IO[bytes], end: int) -> np.ndarray:
    shape, fortran, dtype = _header(file, end)
    return np.memmap(path, dtype, "r", file.tell(), shape, "F" if fortran else "C")


def _layout(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)


def _header(file: IO[bytes], end: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    shape, fortran, dtype = _layout(file)
    if dtype.hasobject:
        raise InputError("it holds pickled Python objects, which are never loaded; save plain arrays")
    if (missing := file.tell() + math.prod(shape) * dtype.itemsize - end) > 0:
        raise InputError(f"it is truncated: an array of shape {list(shape)} lacks {missing:,} bytes")
    if not dtype.itemsize or 0 in shape:
        raise InputError(f"an array of shape {list(shape)} in it is empty")
    refuse_appended(shape, -missing)
    return shape, fortran, dtype


def refuse_appended(shape: tuple[int, ...], spare: int) -> None:
    """Each `numpy.save` to an open file adds an array, and `numpy.load` silently gives the first alone."""
    if spare:
        raise InputError(
            f"{spare:,} bytes follow its array of shape {list(shape)}, so it is damaged or holds several; save one"
        )


def _as_batch(array: np.ndarray) -> np.ndarray:
    """A view [N, H, W, C]."""
    shape = array.shape
    if array.ndim == 2:
        array = array[None, :, :, None]
    elif array.ndim == 3:
        array = array[None] if shape[2] in MODES and min(shape[:2]) > max(MODES) else array[..., None]
    elif array.ndim == 4 and shape[3] not in MODES:
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in MODES or array.dtype.kind not in "biuf" or not array.size:
        raise InputError(
            f"it is {array.dtype} {list(shape)}; expected images as [N, H, W, C], [N, C, H, W] or [N, H, W], "
            "with 1 to 4 channels"
        )
    if array.shape[1] * array.shape[2] > MAX_PIXELS:
        raise InputError(f"its images have {array.shape[2]} x {array.shape[1]} pixels; the limit is {MAX_PIXELS:,}")
    return array
