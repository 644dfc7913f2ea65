"""Images inside zip and tar files, read in place."""

import hashlib
import io
import tarfile
import threading
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from stylegan_fast.checkpoints.zips import BOUNDED_METHODS, check_listing
from stylegan_fast.data.decoding import MAX_FILE_BYTES, check_file_size
from stylegan_fast.data.labels import find_labels
from stylegan_fast.data.outputs import Kind, classify, without_outputs
from stylegan_fast.data.store import OpenedFile, Store, is_image_name, natural_order
from stylegan_fast.errors import InputError

_MAX_CHECKED = 1000  # a set may have a caption for each image, and each costs a seek
_UNIX, _UTF8_FLAG = 3, 0x800
_MAX_PADDING = 2**20  # of zeros after a tar's end; it is 10 KiB by default


class _Archive(Store):
    def __init__(self, path: Path, listing: list[tuple[str, Any]]) -> None:
        self.path, members = path, dict(listing)
        if repeated := [name for name, member in listing if member is not members[name] and is_image_name(name)]:
            raise InputError(f"it holds several files named {repeated[0]}; pack it again with a name for each image")
        names = sorted(filter(is_image_name, members), key=natural_order)
        kinds = classify(names, members.__contains__, lambda name, count: self._read(members[name], count))
        self._names = without_outputs(str(path), kinds, Kind.INVERSION)
        if not self._names:
            raise InputError("it holds no images")
        self._members = [members[name] for name in self._names]
        found = find_labels(self._names, members.__contains__, lambda name: self._read(members[name]))
        self.labels, self.label_names = found

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        return f"{self.path}/{self._names[index]}"

    def open(self, index: int) -> IO[bytes]:
        return io.BytesIO(self._read(self._members[index]))

    def _read(self, member: Any, most: int = MAX_FILE_BYTES) -> bytes:
        raise NotImplementedError


class Zip(_Archive):
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._archive, self._lock = archive, threading.Lock()
        super().__init__(path, [(_name(member), member) for member in archive.infolist()])
        images = set(self._members)
        unread = [member for member in archive.infolist() if member not in images and member.file_size]
        check_listing(archive, unread[:_MAX_CHECKED])

    def digest(self) -> bytes:
        """From the members' checksums, which every read verifies, so nothing more is read."""
        return hashlib.sha256(np.array([(m.CRC, m.file_size) for m in self._members], "<u8").data).digest()

    def _read(self, member: zipfile.ZipInfo, most: int = MAX_FILE_BYTES) -> bytes:
        check_file_size(member.file_size)
        check_zip_member(member)
        with self._lock:  # ZipFile locks its reads, but not its count of open members
            file = self._archive.open(member)
        try:
            return file.read(min(most, member.file_size) + 1)  # with no size, it may inflate past what it declares
        finally:
            with self._lock:
                file.close()


def _name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux store a name's own bytes without marking them as UTF-8, and Python takes those for DOS's."""
    unmarked = member.create_system == _UNIX and not member.flag_bits & _UTF8_FLAG
    name = member.orig_filename.encode("cp437").decode(errors="surrogateescape") if unmarked else member.filename
    return name.replace("\\", "/")


def check_zip_member(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & 1:
        raise InputError("it is encrypted; unpack the archive first")
    if member.compress_type not in BOUNDED_METHODS:
        raise InputError("it is compressed by a method other than deflate; unpack the archive first")


class Tar(_Archive):
    def __init__(self, path: Path) -> None:
        self._file = OpenedFile(str(path))
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            members = []
            for member in archive:
                if is_image_name(member.name) and not member.isdir() and (member.issparse() or not member.isfile()):
                    raise InputError(f"{member.name} is a link or a special file; unpack the archive first")
                if member.isfile():
                    members.append((member.name.removeprefix("./"), (member.offset_data, member.size)))
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end
                raise InputError(f"it is truncated or damaged after {len(members):,} files")
            if file.read(_MAX_PADDING).strip(b"\0"):
                raise InputError("more follows its end, so it is damaged or several joined; name those one by one")
        super().__init__(path, members)

    def digest(self) -> bytes:
        return self._file.digest()

    def _read(self, member: tuple[int, int], most: int = MAX_FILE_BYTES) -> bytes:
        offset, size = member
        check_file_size(size)
        with self.path.open("rb") as file:  # a set may have more shards than a process may hold open
            file.seek(offset)
            return file.read(min(most, size))
