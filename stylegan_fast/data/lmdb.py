"""LSUN's LMDB databases, in which every value is an encoded image.

The LMDB library trusts the file that it maps, so a damaged one kills the process. Listing its B-tree's values takes
only the few structures below, and every offset is checked.
"""

import array
import io
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from stylegan_fast.data.decoding import check_file_size
from stylegan_fast.data.store import OpenedFile, Store
from stylegan_fast.errors import InputError

LMDB_FILE = "data.mdb"
MAGIC = b"\xde\xc0\xef\xbe"

_PAGE = struct.Struct("<Q2xHH2x")  # its number, its kind, and where its list of nodes ends
# magic, version, page size, the main tree's flags, entries and root, the last page, and the transaction
_META = struct.Struct("<16x4sI16xI44x4xH26xQQQQ")
_NODE = struct.Struct("<IHH")  # a value's size and flags, or a child page's number in two parts; then the key's size
_BRANCH, _LEAF = 1, 2
_IN_OVERFLOW_PAGES = 1


class Lmdb(Store):
    def __init__(self, path: Path) -> None:
        self._file = OpenedFile(str(path))
        with path.open("rb") as file:
            self._data = data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        magic, version, self._page_size, *_ = first = _META.unpack_from(data)
        if (magic, version) != (MAGIC, 1):
            raise InputError("it is not in the format of LMDB 0.9 on a 64-bit machine, as LSUN is")
        # Transactions write their summary to the first two pages in turn.
        *_, flags, entries, root, _, _ = max(first, _META.unpack_from(data, self._page_size), key=lambda meta: meta[-1])
        if flags or not entries:
            raise InputError("it holds no plain table of images")
        self._places = array.array("q")  # four numbers an image: where its key and its value start and end
        for places in self._walk(root, set()):
            if places[3] > len(data):
                raise InputError(f"it is truncated: it has {len(data):,} bytes, and an image ends at {places[3]:,}")
            self._places.extend(places)
        if len(self) != entries:
            raise InputError(f"it is damaged: {len(self):,} of its {entries:,} entries were found")
        # Its keys are <size>-<number>, and last `length`. Skipping that as unreadable would leave each image repeated.
        first_size, last_size = (self.name(at).rpartition("-")[0] for at in (0, max(0, len(self) - 2)))
        if self.name(len(self) - 1) == f"{path}/length" and first_size != last_size:
            raise InputError(
                "it is from rosinality's prepare_data.py, with each image at several sizes; use the originals"
            )

    def __len__(self) -> int:
        return len(self._places) // 4

    def name(self, index: int) -> str:
        start, end = self._places[4 * index : 4 * index + 2]
        return f"{self._file.path}/{repr(self._data[start:end])[2:-1]:.100}"

    def digest(self) -> bytes:
        return self._file.digest()

    def open(self, index: int) -> IO[bytes]:
        start, end = self._places[4 * index + 2 : 4 * index + 4]
        check_file_size(end - start)
        with Path(self._file.path).open("rb") as file:  # not the map: waiting for the disk there would hold the GIL
            file.seek(start)
            return io.BytesIO(file.read(end - start))

    def _walk(self, page: int, seen: set[int]) -> Iterator[tuple[int, int, int, int]]:
        """In the order of the keys."""
        data, start = self._data, page * self._page_size
        number, kind, end = _PAGE.unpack_from(data, start)
        if number != page or kind not in (_BRANCH, _LEAF) or page in seen:
            raise InputError(f"it is damaged at page {page:,}")
        seen.add(page)
        for offset in struct.unpack_from(f"<{(end - _PAGE.size) // 2}H", data, start + _PAGE.size):
            size, flags, key_size = _NODE.unpack_from(data, start + offset)
            if kind == _BRANCH:
                yield from self._walk(size | flags << 32, seen)
                continue
            key = start + offset + _NODE.size
            value = key + key_size
            if flags & _IN_OVERFLOW_PAGES:
                value = struct.unpack_from("<Q", data, value)[0] * self._page_size + _PAGE.size
            yield key, key + key_size, value, value + size
