"""A sweep's folder: its results, what is made from them, and hidden notes that save work."""

import contextlib
import os
from pathlib import Path

import filelock

from stylegan_fast.files import check_outdir, write_file
from stylegan_fast.sweeping.store import Store

RESULTS, CSV, CURVES, REPORT = "results.jsonl", "results.csv", "curves.png", "report.html"


class Folder:
    """Once it holds a sweep's results, the table, curves and report in it are the sweep's to redraw."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        check_outdir(path, (CSV, CURVES, REPORT), overwrite or os.path.lexists(path / RESULTS))
        self.path, self._notes = path, path / ".sweep"
        self._notes.mkdir(parents=True, exist_ok=True)
        self.store = Store(path / RESULTS)

    def write(self, name: str, content: bytes) -> None:
        write_file(self.path / name, content, overwrite=True)

    def recall(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return (self._notes / name).read_bytes()
        return None

    def remember(self, name: str, content: bytes) -> None:
        write_file(self._notes / name, content, overwrite=True)

    def lock(self, name: str) -> filelock.BaseFileLock:
        """The operating system frees it if its holder is killed."""
        return filelock.FileLock(self._notes / f"{name}.lock")
