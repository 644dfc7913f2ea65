"""What every kind of container offers: numbered pictures, to many threads at once."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from stylegan_fast.data.decoding import SUFFIXES, identify, open_picture
from stylegan_fast.data.digests import digest_files, stamp
from stylegan_fast.data.pixels import to_mask
from stylegan_fast.errors import InputError, UnreadableImageError, printable

_CLUTTER = ("__MACOSX", "@eaDir")  # where macOS and Synology keep other files under the images' names


class Store:
    labels: np.ndarray | None = None
    label_names: list[str] | None = None
    folder: Path | None = None  # one from which every image is taken

    def __len__(self) -> int:
        raise NotImplementedError

    def name(self, index: int) -> str:
        raise NotImplementedError

    def digest(self) -> bytes:
        """A hash of the contents."""
        raise NotImplementedError

    def open(self, index: int) -> IO[bytes]:
        """An encoded image."""
        raise NotImplementedError

    @contextlib.contextmanager
    def picture(self, index: int, size: int | None = None) -> Iterator[Image.Image]:
        with self.open(index) as file, open_picture(file, size) as picture:
            yield picture

    def shorter_side(self, index: int) -> int:
        with self.open(index) as file:
            return min(identify(file).size)

    def mask(self, index: int) -> np.ndarray:
        with self.picture(index) as picture:
            return to_mask(picture)

    def ready(self, size: int, channels: int) -> np.ndarray | None:
        """All the images, if they are already stored as uint8 [N, size, size, channels]."""
        return None


class OpenedFile:
    """A file that is indexed or mapped once. If it changes after that, its hash is no longer that of what is read."""

    def __init__(self, path: str) -> None:
        self.path, self._stamp = path, stamp(path)

    def digest(self) -> bytes:
        if stamp(self.path) != self._stamp:
            raise InputError(f"{self.path} has changed since it was opened")
        return digest_files([self.path])


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """Whatever goes wrong inside becomes one message about `name`."""
    try:
        yield
    except InputError as error:
        raise UnreadableImageError(printable(f"cannot read {name}: {error}")) from None
    except MemoryError as error:
        raise UnreadableImageError(printable(f"cannot read {name}: out of memory")) from error
    except Exception as error:  # a parser that meets damaged bytes can raise anything
        cause = getattr(error, "strerror", None) or f"it is truncated or damaged ({error!s:.200})"
        raise UnreadableImageError(printable(f"cannot read {name}: {cause}")) from error


def is_hidden(part: str) -> bool:
    return (part.startswith(".") and part not in (".", "..")) or part in _CLUTTER


def is_image_name(name: str) -> bool:
    """For a name inside a folder or an archive, with / between its parts."""
    return name.lower().endswith(SUFFIXES) and not any(map(is_hidden, name.split("/")))


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts seed9999 before seed10000."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name), name
