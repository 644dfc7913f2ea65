"""Each image's folder of results, and the record that lets a later run skip it and never mix with it."""

import collections
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stylegan_fast.data.outputs import Kind, recorded_kind
from stylegan_fast.errors import InputError
from stylegan_fast.files import refuse_existing
from stylegan_fast.records import RecordFile

FORMAT = RecordFile(
    "stylegan-fast inversion", 1, "an inversion's record", {"source": str, "settings": dict, "errors": dict}
)
RECORD, TARGET, PICTURE = "inversion.json", "target.png", "proj.png"
LATENTS, PERTURBED = "projected_w.npz", "layerwise.npz"
OUTPUTS = (TARGET, PICTURE, LATENTS, PERTURBED, "proj.gif", "proj.mp4")
MAX_STEM = 50  # characters, so at most 200 bytes


def folder_names(names: Sequence[str], digests: Sequence[str]) -> list[str]:
    """Each image's stem. Where stems are alike, even in all but case, a hash of the pixels follows."""
    stems = [re.sub(r"[^\w.-]+", "_", _stem(name))[:MAX_STEM].strip("._") or "image" for name in names]
    counts = collections.Counter(map(str.casefold, stems))
    return [
        stem if counts[stem.casefold()] == 1 else f"{stem}-{digest[:8]}"
        for stem, digest in zip(stems, digests, strict=True)
    ]


def is_output(path: Path, outdir: Path) -> bool:
    """Whether an earlier run wrote this image, which a search of the folder around `outdir` then finds."""
    ours = recorded_kind(path.as_posix(), os.path.isfile) is Kind.INVERSION
    return ours and path.resolve().is_relative_to(outdir.resolve())


def read_record(folder: Path) -> dict[str, Any] | None:
    return FORMAT.read(folder / RECORD)


def is_finished(folder: Path, settings: dict[str, Any], files: Sequence[str]) -> bool:
    """Refuses a folder that holds anything made in another way."""
    record = read_record(folder)
    if record is None:
        for name in OUTPUTS:
            refuse_existing(folder / name)
        return False
    if key := next((key for key in settings if record["settings"].get(key) != settings[key]), None):
        raise InputError(
            f"{folder} holds an inversion of {record['source']} with {key} {record['settings'].get(key)!s:.16}, not "
            f"{settings[key]!s:.16}; choose another folder, or pass --overwrite (overwrite=True)"
        )
    return all((folder / name).is_file() for name in files)


def begin(folder: Path, record: dict[str, Any], files: Sequence[str]) -> None:
    """Old files go before the record changes, so that no crash can leave them under the new one."""
    folder.mkdir(exist_ok=True)
    for name in files if read_record(folder) is None else OUTPUTS:
        (folder / name).unlink(missing_ok=True)
    FORMAT.write(folder / RECORD, **record)


def _stem(name: str) -> str:
    """`photos/a.jpg` gives a, and `faces.npy[3]` faces-3."""
    file, *row = re.split(r"\[(\d+)\]$", name)
    return "-".join([Path(file).stem, *row[:1]])
