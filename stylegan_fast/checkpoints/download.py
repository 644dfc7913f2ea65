"""Downloading a file into the cache, which only ever holds whole, checked files."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from stylegan_fast.checkpoints.containers import check_size
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.files import atomic_path, user_path
from stylegan_fast.urls import without_secrets

CACHE_VARIABLE = "STYLEGAN_FAST_CACHE"
TIMEOUTS = (5, 60)  # seconds to connect, and between bytes


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return user_path(chosen)
    import pooch

    return Path(pooch.os_cache("stylegan-fast"))


def drive_url(file_id: str) -> str:
    """A Google Drive file's bytes. The usual link gives a page that warns of its size instead."""
    return f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"


def download(url: str, path: Path, check: Callable[[Path], object], credit: str = "") -> Path:
    """`path`, fetched from `url` unless it exists. A file for which `check` raises `InputError` is not kept."""
    if path.is_file():
        return path
    import pooch

    shown = without_secrets(url)
    print(f"Downloading {shown} to {path}" + (f"\n{credit}" if credit else ""), file=sys.stderr)
    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Two processes may race here; both then write the same bytes.
        with atomic_path(path, overwrite=True) as partial, Progress(*columns, console=Console(stderr=True)) as progress:
            pooch.HTTPDownloader(_Bar(progress), chunk_size=2**18, timeout=TIMEOUTS)(url, str(partial), None)
            check(partial)
    except (InputError, OSError, ValueError) as error:  # requests' errors are OSErrors
        raise CheckpointError(
            f"could not download {shown}: {_cause(error)}. Nothing was cached. Fetch the file some other way "
            f"and put it at {path}, or pass its path; {CACHE_VARIABLE} moves the cache"
        ) from None
    return path


def _cause(error: Exception) -> str:
    """Never the text of requests' errors, which repeats the whole URL."""
    if isinstance(error, InputError):
        return str(error)
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}"
    if isinstance(error, ValueError):
        return "the URL is not valid (it needs its //, and a password needs %2F for /, %3F for ? and %23 for #)"
    return getattr(error, "strerror", None) or f"the connection failed or broke off ({type(error).__name__})"


class _Bar:
    """The part of tqdm's interface that pooch uses. It also stops a download that is too large."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.task = progress, progress.add_task("", total=None)
        self.total = self.received = 0

    def update(self, count: int) -> None:
        self.received += count
        check_size(max(self.total, self.received))
        self.progress.update(
            self.task, total=self.total or None, completed=min(self.received, self.total or self.received)
        )

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        pass
