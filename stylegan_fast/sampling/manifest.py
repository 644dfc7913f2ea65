"""Keeping a folder's samples and their manifest in step, so that a later run resumes them and never mixes with them."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stylegan_fast.data.manifest import MANIFEST, read_settings
from stylegan_fast.errors import InputError
from stylegan_fast.files import check_outdir, sole_writer
from stylegan_fast.sampling.outputs import Output


def manifest_path(output: Output) -> Path:
    return output.folder / f"{re.sub(r'-?[*]', '', output.name)}.json"


@contextlib.contextmanager
def claim(output: Output, settings: dict[str, Any], overwrite: bool) -> Iterator[None]:
    """Inside this block, every file of the output's kind was made with `settings`, and no other run writes one."""
    check_outdir(output.folder)
    path = manifest_path(output)
    with sole_writer(path.with_name(f".{path.stem}.lock"), f"writing {output.folder / output.name}"):
        recorded = read_settings(path)
        if recorded != settings:
            _refuse_leftovers(output, recorded, settings, overwrite)
        for name in _names(output.folder, rf"\.({output.pattern})\.\w+\.partial"):  # left by a run that was killed
            (output.folder / name).unlink()
        # Old files go before the manifest changes, so that no crash can leave them under the new one.
        for name in filter(output.writes, _names(output.folder, output.pattern)) if overwrite else ():
            (output.folder / name).unlink()
        if recorded != settings:
            MANIFEST.write(path, settings=settings)
        yield


def _refuse_leftovers(output: Output, recorded: dict[str, Any] | None, wanted: dict[str, Any], overwrite: bool) -> None:
    for name in _names(output.folder, output.pattern):
        if overwrite and output.writes(name):
            continue
        if recorded is None:
            origin = "has no manifest to say how it was made"
        else:
            key = next(key for key in [*wanted, *recorded] if recorded.get(key, ...) != wanted.get(key, ...))
            origin = f"was made with {key} {recorded.get(key)!s:.24}, not {wanted.get(key)!s:.24}"
        remedy = (
            "this run would not replace it, so move it away or choose another folder"
            if overwrite
            else "choose another folder, or pass --overwrite (overwrite=True)"
        )
        raise InputError(f"{output.folder / name} {origin}; {remedy}")


def _names(folder: Path, pattern: str) -> Iterator[str]:
    matches = re.compile(pattern).fullmatch
    with os.scandir(folder) as entries:
        yield from (entry.name for entry in entries if matches(entry.name))
