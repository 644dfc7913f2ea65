"""The record of how a folder's samples were made. `sample` writes it, and a grid is cut into images by it."""

from pathlib import Path
from typing import Any

from stylegan_fast.records import RecordFile

MANIFEST = RecordFile("stylegan-fast samples", 1, "a manifest of samples", {"settings": dict})


def read_settings(path: Path) -> dict[str, Any] | None:
    """None if there is no manifest."""
    record = MANIFEST.read(path)
    return None if record is None else record["settings"]
