"""The checks of a zip that are lost when its members are read in place, or not at all."""

import contextlib
import zipfile
from collections.abc import Iterable

BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # Python inflates the others without bound


def check_checksum(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Raises `BadZipFile` for damaged contents. `torch.save` writes 0 when it is told to skip the checksums."""
    if member.CRC and member.compress_type in BOUNDED_METHODS:
        with archive.open(member) as stream:
            while stream.read(2**20):
                pass


def check_listing(archive: zipfile.ZipFile, unread: Iterable[zipfile.ZipInfo]) -> None:
    """A zip's list of members has no checksum, and a damaged entry would silently hide one or all the rest."""
    if any(b"PK\x01\x02" in member.comment + member.extra for member in archive.infolist()[-1:]):
        raise zipfile.BadZipFile("its list of files breaks off")
    for member in unread:
        with contextlib.suppress(RuntimeError):  # encryption, or an unknown method
            archive.open(member).close()  # compares the name with the member's own header
