"""Writing files so that a reader never sees half of one, and nothing is overwritten unasked."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from stylegan_fast.errors import InputError


def user_path(path: str | os.PathLike[str]) -> Path:
    """With a leading ~ expanded. Path's own method raises for a name such as ~draft."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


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
