"""Hashes of files' contents, remembered for as long as the file system shows that a file is untouched."""

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from stylegan_fast.batching import in_batches
from stylegan_fast.checkpoints.download import cache_folder
from stylegan_fast.errors import InputError
from stylegan_fast.files import write_file
from stylegan_fast.fingerprints import file_fingerprint
from stylegan_fast.progress import progress_bar

# A second write within one tick of the file system's clock would leave the same times. FAT's tick is two seconds.
SETTLING_SECONDS = 3.0
_THREADS = 8
_HASH_BYTES = 32


def stamp(path: str) -> bytes:
    """Changes with every write. Tools can put back the modification time, but not the inode's change time."""
    return _stamp(path, os.stat(path))  # noqa: PTH116


def settled_stamp(path: str) -> bytes | None:
    """None for a file so new that it could change again and keep its stamp."""
    now, status = time.time(), os.stat(path)  # noqa: PTH116
    return _stamp(path, status) if now - status.st_ctime > SETTLING_SECONDS else None


def digest_files(paths: Sequence[str]) -> bytes:
    """One hash of the files' contents, in order. Only files that are new or have changed are read."""
    place = os.path.commonpath([os.path.abspath(path) for path in paths])  # noqa: PTH100
    record = cache_folder() / "digests-v1" / hashlib.sha256(os.fsencode(place)).hexdigest()[:32]
    known, settled = {}, {}
    with contextlib.suppress(OSError):
        known = _parse(record.read_bytes())

    def digest_of(path: str) -> bytes:
        lasting = settled_stamp(path)
        key = lasting or stamp(path)
        if (digest := known.get(key)) is None:
            digest = bytes.fromhex(file_fingerprint(path))
            if stamp(path) != key:
                raise InputError(f"{path} changed while it was being read")
        if lasting:
            settled[key] = digest
        return digest

    whole, done = hashlib.sha256(), 0
    with ThreadPoolExecutor(_THREADS) as pool, progress_bar("Hashing images") as progress:
        for some in in_batches(in_batches(paths, 16), 4 * _THREADS):
            for digests in pool.map(lambda group: [digest_of(path) for path in group], some):
                whole.update(b"".join(digests))
                progress(done := done + len(digests), len(paths))
    if settled.keys() - known.keys():
        if len(known) < 4 * len(settled) + 1000:  # other selections from this folder keep their entries, within reason
            settled = known | settled
        with contextlib.suppress(OSError):  # a read-only cache costs time, not correctness
            table = b"".join(key + digest for key, digest in settled.items())
            write_file(record, hashlib.sha256(table).digest() + table, overwrite=True)
    return whole.digest()


def _stamp(path: str, status: os.stat_result) -> bytes:
    facts = os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino  # noqa: PTH100
    return hashlib.sha256(ascii(facts).encode()).digest()


def _parse(record: bytes) -> dict[bytes, bytes]:
    check, *hashes = (record[at : at + _HASH_BYTES] for at in range(0, len(record) or 1, _HASH_BYTES))
    if check != hashlib.sha256(record[_HASH_BYTES:]).digest():
        return {}
    return dict(zip(hashes[::2], hashes[1::2], strict=True))
