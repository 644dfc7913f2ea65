"""Writing files so that a reader never sees half of one, and nothing is overwritten unasked."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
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
        elif path.is_file():
            with contextlib.suppress(OSError):  # some file systems have no permissions
                shutil.copymode(path, partial)  # a private file stays private
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a full disk's error names no file
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):  # where it could not be made, this would fail too and hide why
            partial.unlink()


def write_file(path: Path, content: bytes | str, *, overwrite: bool = False) -> None:
    """Whole or not at all, in a folder that is made if need be. Text is UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path, overwrite=overwrite) as partial, partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could keep the new name without the bytes, and lose the old file


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists; choose another name, or pass --overwrite (overwrite=True)")


def check_outdir(outdir: str | os.PathLike[str], names: Iterable[str] = (), overwrite: bool = False) -> Path:
    """Refuses now, before any work, a folder in which the files `names` could not be written later."""
    folder = user_path(outdir)
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not nearest.is_dir():
        found = "a file" if nearest.exists() else "a broken link"
        raise InputError(f"{nearest} is {found}, where a folder is needed; choose another place for the output")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"the folder {nearest} cannot be written to; choose another place for the output")
    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder; move it, or choose another place for the output")
        if not overwrite:
            refuse_existing(folder / name)
    return folder


def refuse_inside(path: Path, inputs: Iterable[object]) -> None:
    """A figure among the images would be read as one of them next time. Inputs that are not paths are passed over."""
    for source in inputs:
        if isinstance(source, str | os.PathLike) and path.resolve().is_relative_to(user_path(source).resolve()):
            raise InputError(f"{path} would be written into the input {source}; choose another --outdir (outdir=)")


def sole_writer(lock: Path, doing: str) -> contextlib.AbstractContextManager[object]:
    """Takes the lock, or refuses at once. The operating system frees it if its holder is killed."""
    import filelock  # `--help` does without it

    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(lock).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another run is {doing}; wait, or choose another folder") from None
