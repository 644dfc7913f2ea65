"""The record of what a folder's samples were made from, so that a later run resumes them and never mixes with them."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import torch

from stylegan_fast.errors import InputError
from stylegan_fast.files import atomic_path
from stylegan_fast.models.generator import Generator
from stylegan_fast.sampling.outputs import Output

KIND, VERSION = "stylegan-fast samples", 1


def fingerprint(G: Generator) -> str:
    """A hash of the weights and the architecture, whatever file they came from."""
    # Defaults are left out, so that a release that adds an option still recognises the same network.
    config = {f.name: value for f in dataclasses.fields(G.config) if (value := getattr(G.config, f.name)) != f.default}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for name, tensor in sorted(G.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()


def manifest_path(output: Output) -> Path:
    return output.folder / f"{re.sub(r'-?[*]', '', output.name)}.json"


def read_settings(path: Path) -> dict[str, Any] | None:
    """A manifest's settings, or None if there is no manifest."""
    try:
        record = json.loads(path.read_bytes())
        if record["kind"] != KIND:
            raise ValueError
        if record["version"] <= VERSION:
            return dict(record["settings"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged, or is not a manifest of samples; remove it or choose another folder"
        ) from None
    raise InputError(
        f"{path} has version {record['version']}, and this release reads up to {VERSION}; upgrade stylegan-fast"
    )


@contextlib.contextmanager
def claim(output: Output, settings: dict[str, Any], overwrite: bool) -> Iterator[None]:
    """Inside this block, every file of the output's kind was made with `settings`, and no other run writes one."""
    if output.folder.exists() and not output.folder.is_dir():
        raise InputError(f"{output.folder} is a file; --outdir (outdir=) takes a folder")
    output.folder.mkdir(parents=True, exist_ok=True)
    path = manifest_path(output)
    try:
        lock = filelock.FileLock(path.with_name(f".{path.stem}.lock")).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"another run is writing {output.folder / output.name}; wait, or choose another folder"
        ) from None
    with lock:
        recorded = read_settings(path)
        if recorded != settings:
            _refuse_leftovers(output, recorded, settings, overwrite)
        for name in _names(output.folder, rf"\.({output.pattern})\.\w+\.partial"):  # left by a run that was killed
            (output.folder / name).unlink()
        # Old files go before the manifest changes, so that no crash can leave them under the new one.
        for name in filter(output.writes, _names(output.folder, output.pattern)) if overwrite else ():
            (output.folder / name).unlink()
        if recorded != settings:
            with atomic_path(path, overwrite=True) as partial:
                partial.write_text(
                    json.dumps({"kind": KIND, "version": VERSION, "settings": settings}, indent=2) + "\n"
                )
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
