"""Writing files so that a reader never sees half of one, and nothing is overwritten unasked."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from stylegan_fast.errors import InputError


@contextlib.contextmanager
def atomic_path(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yields a hidden path to write to, which becomes `path` if the block ends without an error."""
    if not overwrite:
        refuse_existing(path)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        if not overwrite:
            refuse_existing(path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists; choose another name, or pass --overwrite (overwrite=True)")
