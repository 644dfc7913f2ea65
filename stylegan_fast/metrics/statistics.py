"""A real set's statistics as a file: arrays, and the settings that made them. The cache holds the same files."""

import hashlib
import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import safetensors.numpy

from stylegan_fast.checkpoints.download import cache_folder
from stylegan_fast.errors import InputError
from stylegan_fast.files import write_file
from stylegan_fast.fingerprints import json_fingerprint
from stylegan_fast.records import versioned

FORMAT, VERSION = "stylegan-fast statistics", 1

Arrays = dict[str, np.ndarray]


class Statistics(NamedTuple):
    settings: dict[str, Any]  # "kind" says what the arrays are, and "data" which images they are of
    arrays: Arrays

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        arrays = {name: np.array(array, order="C") for name, array in self.arrays.items()}
        header = {"format": FORMAT, "version": VERSION, "settings": self.settings, "sha256": _digest(arrays)}
        write_file(path, safetensors.numpy.save(arrays, {"statistics": json.dumps(header)}), overwrite=overwrite)

    @classmethod
    def load(cls, path: Path) -> "Statistics":
        if not path.is_file():
            raise InputError(f"{path}: no such file of statistics")
        foreign = (
            f"{path} is not a whole file of stylegan-fast's statistics. Other tools' files do not say what network "
            "and resizing made them, so cannot be used; make one with `stylegan-fast metrics --save-statistics`"
        )
        try:
            with (
                safetensors.safe_open(path, "numpy") as file,
                versioned((file.metadata() or {}).get("statistics", ""), VERSION, foreign, path) as header,
            ):
                arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
                found, whole = cls(dict(header["settings"]), arrays), header["sha256"] == _digest(arrays)
        except safetensors.SafetensorError:
            raise InputError(foreign) from None
        if not whole:
            raise InputError(f"{path} is damaged: its arrays do not match their checksum")
        return found


def file_name(settings: Mapping[str, Any]) -> str:
    key = json_fingerprint([VERSION, settings])
    return f"{settings['kind']}-{settings['image_shape'][-1]}px-{key}.safetensors"


def cached(settings: dict[str, Any], compute: Callable[[], Arrays]) -> Statistics:
    """Of processes that want the same statistics, one computes them while the others wait."""
    path = cache_folder() / "statistics" / file_name(settings)
    if found := _from_cache(path, settings):
        return found
    lock = filelock.FileLock(path.with_suffix(".lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        _warn_uncached(path, error)
        return Statistics(settings, compute())
    try:
        if found := _from_cache(path, settings):
            return found
        found = Statistics(settings, compute())
        try:
            found.save(path, overwrite=True)
        except OSError as error:
            _warn_uncached(path, error)
        return found
    finally:
        lock.release()


def _from_cache(path: Path, settings: dict[str, Any]) -> Statistics | None:
    """A damaged file counts as absent."""
    try:
        found = Statistics.load(path)
    except (InputError, OSError):
        return None
    return found if found.settings == settings else None


def _warn_uncached(path: Path, error: OSError) -> None:
    warnings.warn(f"stylegan-fast: real statistics cannot be cached in {path.parent}: {error.strerror}", stacklevel=3)


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
