"""The forms that samples are stored in. Each knows its files, which images they still lack, and how to add them."""

import contextlib
import functools
import io
import math
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from stylegan_fast.errors import InputError, require_count
from stylegan_fast.files import atomic_path
from stylegan_fast.sampling.encoding import check_channels, write_jpeg, write_png
from stylegan_fast.sampling.sources import Source

FORMATS = ("png", "jpg", "grid", "npy", "tar", "tar-jpg")
MAX_PICTURE_PIXELS = 2**26  # Pillow takes a picture not much larger for a decompression bomb
MAX_SHARD_SIZE = 100_000

Shape = tuple[int, int, int]


class Output:
    """`encode` runs on many threads at once; `commit` gets its results on one thread, in order."""

    name: str  # its files, with * for a number
    settings: dict[str, Any]  # what decides their contents, besides the network and the look
    block: int | None = None  # images that one rank must make together, if there is such a rule
    max_workers = 32

    def __init__(self, folder: Path, source: Source) -> None:
        self.folder, self.source = folder, source

    @property
    def pattern(self) -> str:
        """Matches the names of files of this kind, whichever run made them."""
        return re.escape(self.name).replace(r"\*", r"(\d+)")

    def writes(self, name: str) -> bool:
        """Whether a file of this kind is one of this run's."""
        return True

    def missing(self, block: np.ndarray) -> Iterable[int]:
        """The positions in a block that are still to be made."""
        raise NotImplementedError

    def check_room(self) -> None:
        """Raises if the output is known not to fit, even in place of its earlier version."""

    def prepare(self) -> None:
        """Runs on one rank, before any rank starts."""

    def encode(self, positions: np.ndarray, images: np.ndarray) -> Any:
        return images

    def commit(self, positions: np.ndarray, encoded: Any) -> None:
        """Stores what `encode` has not."""

    def abandon(self) -> None:
        """Runs on a rank that stops early."""

    def finish(self) -> None:
        """Runs on one rank, once all ranks are done."""


class _Encoded(Output):
    """A PNG or a JPEG for each image."""

    def __init__(self, folder: Path, source: Source, shape: Shape, extension: str, quality: int) -> None:
        super().__init__(folder, source)
        check_channels(shape[2], extension)
        quality = require_count("the JPEG quality", quality, 1, 100)
        self.extension = extension
        self.write = functools.partial(write_jpeg, quality=quality) if extension == "jpg" else write_png
        self.settings = {"quality": quality} if extension == "jpg" else {}

    def names(self, positions: np.ndarray) -> list[str]:
        return [self.name_of(number) for number in self.source.numbers(positions).tolist()]

    def name_of(self, number: int) -> str:
        return f"{self.source.prefix}{number:0{self.source.digits}d}.{self.extension}"


class ImageFiles(_Encoded):
    def __init__(self, folder: Path, source: Source, shape: Shape, extension: str, quality: int) -> None:
        super().__init__(folder, source, shape, extension, quality)
        self.name = f"{source.prefix}*.{extension}"
        self.settings |= source.identity(whole=False)

    def writes(self, name: str) -> bool:
        return (number := _number_in(name)) in self.source and name == self.name_of(number)

    def missing(self, block: np.ndarray) -> Iterable[int]:
        return block[[not _is_written(self.folder / name) for name in self.names(block)]]

    def encode(self, positions: np.ndarray, images: np.ndarray) -> None:
        for name, image in zip(self.names(positions), images, strict=True):
            with atomic_path(self.folder / name, overwrite=True) as partial, partial.open("w+b") as file:
                self.write(image, file)


class TarShards(_Encoded):
    name = "shard-*.tar"
    block: int

    def __init__(self, folder: Path, source: Source, shape: Shape, extension: str, quality: int, size: int) -> None:
        super().__init__(folder, source, shape, extension, quality)
        self.block = size = require_count("the shard size", size, 1, MAX_SHARD_SIZE)
        self.settings |= source.identity(whole=True) | {"members": extension, "shard_size": size}
        self._open_shard = contextlib.ExitStack()

    def writes(self, name: str) -> bool:
        first = _number_in(name) * self.block
        return first < len(self.source) and name == self._path(first).name

    def missing(self, block: np.ndarray) -> Iterable[int]:
        return () if _is_written(self._path(block[0])) else block

    def encode(self, positions: np.ndarray, images: np.ndarray) -> list[bytes]:
        members = []
        for image in images:
            with self._scratch() as file:
                self.write(image, file)
                file.seek(0)
                members.append(file.read())
        return members

    def commit(self, positions: np.ndarray, encoded: list[bytes]) -> None:
        for position, name, data in zip(positions.tolist(), self.names(positions), encoded, strict=True):
            if position % self.block == 0:
                partial = self._open_shard.enter_context(atomic_path(self._path(position), overwrite=True))
                self._tar = self._open_shard.enter_context(tarfile.TarFile(partial, "w", copybufsize=2**22))
            member = tarfile.TarInfo(name)
            member.size = len(data)
            self._tar.addfile(member, io.BytesIO(data))
            if (position + 1) % self.block == 0 or position + 1 == len(self.source):
                self._open_shard.close()

    def abandon(self) -> None:
        self._open_shard.__exit__(InterruptedError, InterruptedError(), None)  # an error discards the unfinished shard

    def _scratch(self) -> IO[bytes]:
        return tempfile.TemporaryFile() if self.extension == "jpg" else io.BytesIO()  # see `write_jpeg`

    def _path(self, position: int) -> Path:
        return self.folder / f"shard-{position // self.block:06d}.tar"


class Grid(Output):
    name = "grid.png"

    def __init__(self, folder: Path, source: Source, shape: Shape, columns: int | None) -> None:
        super().__init__(folder, source)
        height, width, channels = shape
        check_channels(channels, "png")
        self.block = len(source)
        self.columns = math.isqrt(self.block - 1) + 1 if columns is None else require_count("columns", columns)
        self.columns = min(self.columns, self.block)
        rows = -(-self.block // self.columns)
        if rows * self.columns * height * width > MAX_PICTURE_PIXELS:
            raise InputError(
                f"a grid holds at most {MAX_PICTURE_PIXELS // (height * width)} images of this size, "
                f"not {rows} x {self.columns}; use fewer seeds or another format"
            )
        self.settings = source.identity(whole=True) | {"columns": self.columns}
        self._canvas = np.zeros((rows, height, self.columns, width, channels), np.uint8)

    def missing(self, block: np.ndarray) -> Iterable[int]:
        return () if _is_written(self.folder / self.name) else block

    def commit(self, positions: np.ndarray, encoded: np.ndarray) -> None:
        self._canvas[positions // self.columns, :, positions % self.columns] = encoded
        if positions[-1] + 1 == len(self.source):
            rows, height, *_, channels = self._canvas.shape
            with atomic_path(self.folder / self.name, overwrite=True) as partial, partial.open("wb") as file:
                write_png(self._canvas.reshape(rows * height, -1, channels), file, is_figure=True)


class Array(Output):
    """One .npy file, filled in place under a hidden name. A second hidden file has a byte for each image stored."""

    name = "images.npy"
    max_workers = 4  # there is nothing to encode, and a file system orders the writes to one file

    def __init__(self, folder: Path, source: Source, shape: Shape) -> None:
        super().__init__(folder, source)
        self.settings = source.identity(whole=True)
        self._final, self._data, self._done = (folder / n for n in (self.name, ".images.npy.data", ".images.npy.done"))
        header = io.BytesIO()
        fields = {"descr": "|u1", "fortran_order": False, "shape": (len(source), *shape)}
        np.lib.format.write_array_header_1_0(header, fields)
        self._header, self._image_bytes = header.getvalue(), math.prod(shape)

    @property
    def pattern(self) -> str:
        return r"images\.npy|\.images\.npy\.data"

    @property
    def _size(self) -> int:
        return len(self._header) + len(self.source) * self._image_bytes

    def check_room(self) -> None:
        if self.folder.is_dir():
            held = sum(path.stat().st_size for path in (self._final, self._data) if path.exists())
            if self._size > (free := shutil.disk_usage(self.folder).free + held):
                needed = f"{self._size / 1e9:,.1f} GB"
                raise InputError(f"{self._final} needs {needed}, but its disk has {free / 1e9:,.1f} GB free")

    def prepare(self) -> None:
        if _is_written(self._final) or (self._data.exists() and self._done.exists()):
            return
        self.check_room()
        self._done.write_bytes(b"")
        with atomic_path(self._data, overwrite=True) as partial, partial.open("wb") as file:
            file.write(self._header)
            file.truncate(self._size)

    def missing(self, block: np.ndarray) -> Iterable[int]:
        if _is_written(self._final):
            return ()
        with self._done.open("rb") as file:
            file.seek(block[0])
            return block[np.frombuffer(file.read(len(block)).ljust(len(block), b"\0"), np.uint8) == 0]

    def encode(self, positions: np.ndarray, images: np.ndarray) -> None:
        breaks = np.flatnonzero(np.diff(positions) != 1) + 1
        for run, pixels in zip(np.split(positions, breaks), np.split(images, breaks), strict=True):
            _write_at(
                self._data, len(self._header) + int(run[0]) * self._image_bytes, np.ascontiguousarray(pixels).data
            )
            _write_at(self._done, int(run[0]), b"\1" * len(run))

    def finish(self) -> None:
        if not _is_written(self._final):
            if lacking := len(self.source) - self._done.read_bytes().count(1):
                raise InputError(f"{self._final} still lacks {lacking:,} images; run the same job again")
            self._data.replace(self._final)
        self._done.unlink(missing_ok=True)


def choose_output(
    format: str, folder: Path, source: Source, shape: Shape, quality: int, shard_size: int, columns: int | None
) -> Output:
    match format.lower().removeprefix(".").replace("jpeg", "jpg"):
        case "png" | "jpg" as extension:
            return ImageFiles(folder, source, shape, extension, quality)
        case "tar" | "tar-jpg" as kind:
            return TarShards(folder, source, shape, "png" if kind == "tar" else "jpg", quality, shard_size)
        case "grid":
            return Grid(folder, source, shape, columns)
        case "npy":
            return Array(folder, source, shape)
    raise InputError(f"format is {format!r}; choose {', '.join(FORMATS)}")


def _is_written(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0  # a power cut can leave a renamed file empty


def _number_in(name: str) -> int:
    return int(re.sub(r"\D", "", name))


def _write_at(path: Path, offset: int, data: bytes | memoryview) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
