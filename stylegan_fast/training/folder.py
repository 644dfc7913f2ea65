"""A run's folder, which one process writes at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from stylegan_fast.errors import InputError
from stylegan_fast.files import check_outdir, sole_writer
from stylegan_fast.training.state import STATE_NAME

_OUTPUTS = ("network-snapshot-*", "fakes-*.png", "reals.png", "losses.csv", "losses.png")


def snapshot_path(folder: Path, images: int) -> Path:
    return folder / f"network-snapshot-{images // 1000:06d}.safetensors"


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Inside this block, whatever has the name of a run's output belongs to the run whose state is beside it."""
    with sole_writer(check_outdir(folder) / ".training.lock", f"training in {folder}"):
        for pattern in (*_OUTPUTS, STATE_NAME):
            if not (folder / STATE_NAME).exists() and (found := next(folder.glob(pattern), None)):
                raise InputError(f"{found} already exists, with no {STATE_NAME} to resume from; choose another folder")
            for partial in folder.glob(f".{pattern}.*.partial"):  # left by a run that was killed
                partial.unlink()
        yield
