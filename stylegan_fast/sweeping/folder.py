"""A sweep's folder: its results, what is made from them, and hidden notes that save work."""

import contextlib
import os
from pathlib import Path

import filelock

from stylegan_fast.errors import InputError
from stylegan_fast.files import atomic_path, refuse_existing
from stylegan_fast.sweeping.store import Store

RESULTS, CSV, CURVES, REPORT = "results.jsonl", "results.csv", "curves.png", "report.html"


class Folder:
    """Once it holds a sweep's results, the table, curves and report in it are the sweep's to redraw."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; --outdir (outdir=) takes a folder")
        if not overwrite and not os.path.lexists(path / RESULTS):
            for name in (CSV, CURVES, REPORT):
                refuse_existing(path / name)
        self.path, self._notes = path, path / ".sweep"
        self._notes.mkdir(parents=True, exist_ok=True)
        self.store = Store(path / RESULTS)

    def write(self, name: str, content: bytes) -> None:
        _replace(self.path / name, content)

    def recall(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return (self._notes / name).read_bytes()
        return None

    def remember(self, name: str, content: bytes) -> None:
        _replace(self._notes / name, content)

    def lock(self, name: str) -> filelock.BaseFileLock:
        """The operating system frees it if its holder is killed."""
        return filelock.FileLock(self._notes / f"{name}.lock")


def _replace(path: Path, content: bytes) -> None:
    with atomic_path(path, overwrite=True) as partial:
        partial.write_bytes(content)
