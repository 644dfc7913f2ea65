"""Working out what a path or an object is, and opening it as an image set."""

import glob
import os
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image

from stylegan_fast.data.archives import Tar, Zip
from stylegan_fast.data.arrays import Array, Picture, open_npy, open_npz
from stylegan_fast.data.decoding import SUFFIXES
from stylegan_fast.data.folders import Files, Folder, classify_files, files_under
from stylegan_fast.data.image_set import ImageSet
from stylegan_fast.data.lmdb import LMDB_FILE, MAGIC, Lmdb
from stylegan_fast.data.manifest import read_settings
from stylegan_fast.data.outputs import Kind, without_outputs
from stylegan_fast.data.store import Store, blaming, is_hidden, is_image_name, natural_order
from stylegan_fast.errors import InputError, printable
from stylegan_fast.files import user_path
from stylegan_fast.ranks import Ranks
from stylegan_fast.urls import is_url, without_secrets

_One: TypeAlias = str | os.PathLike[str] | np.ndarray | torch.Tensor | Image.Image
ImageSource: TypeAlias = _One | Iterable[_One] | ImageSet

_CONTAINER_SUFFIXES = (".zip", ".tar", ".npy", ".npz", ".mdb")
_GRID = "grid.png"


def open_images(
    source: ImageSource, *, skip_unreadable: bool = False, as_masks: bool = False, ranks: Ranks | None = None
) -> ImageSet:
    """A folder, archive, NumPy file, image file, glob, uint8 array or Pillow image, or several of these in order.

    With `as_masks`, the images to skip are those that `ImageSet.masks` cannot read. `ranks` share the search for
    them, and must all make this call.
    """
    images = source if isinstance(source, ImageSet) else _open(source)
    if skip_unreadable and not images.checked:
        images = images.readable(as_masks, ranks)
        if images.skipped and not (ranks and ranks.rank):
            total = len(images) + len(images.skipped)
            summary = f"Skipped {len(images.skipped):,} of {total:,} images in {images.description}:"
            print(summary, *map(printable, images.skipped[:10]), sep="\n  ", file=sys.stderr)
    return images


def _open(source: Any) -> ImageSet:
    is_one = isinstance(source, str | bytes | np.ndarray | torch.Tensor) or not isinstance(source, Iterable)
    items = [source] if is_one else list(source)
    if not items:
        raise InputError("no images were given")
    stores: list[Store] = []
    for number, item in enumerate(items):
        for store in _stores(item, "images" if is_one else f"images[{number}]"):
            if type(store) is Files and stores and type(last := stores[-1]) is Files:
                last.paths += store.paths
            else:
                stores.append(store)
    first = os.fspath(items[0]) if isinstance(items[0], str | os.PathLike) else "images in memory"
    return ImageSet(stores, first if len(items) == 1 else f"{first} and {len(items) - 1:,} more")


def _stores(item: Any, name: str) -> Iterator[Store]:
    if isinstance(item, str | os.PathLike):
        for path in _matches(item):
            with blaming(str(path)):
                yield from _open_folder(path) if path.is_dir() else [_open_file(path)]
    elif isinstance(item, Image.Image):
        yield Picture(item, getattr(item, "filename", "") or name)
    elif isinstance(item, np.ndarray | torch.Tensor):
        with blaming(name):
            if isinstance(item, torch.Tensor):  # NumPy lacks some floating-point types
                item = (item.float() if item.is_floating_point() else item).numpy(force=True)
            yield Array(item, name)
    else:
        raise InputError(f"{name} is of type {type(item).__name__}; expected a path, an array or a Pillow image")


def _matches(name: str | os.PathLike[str]) -> list[Path]:
    if not os.fspath(name):
        raise InputError("the path of the images is empty")
    if os.path.lexists(path := user_path(name)):
        return [path]
    if is_url(name):
        raise InputError(f"{without_secrets(os.fspath(name))} is a URL; download the images first")
    # The folders that exist are taken as they are spelt, even "Photos [2020]".
    root = next((folder for folder in path.parents if os.path.isdir(folder)), Path())  # noqa: PTH112
    found = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    # A pattern that finds images also finds the stray files beside them, and with ** the folders that hold them.
    found = sorted((match.replace(os.sep, "/").removesuffix("/") for match in found), key=natural_order)
    containers = [match for match in found if match.lower().endswith(_CONTAINER_SUFFIXES)]
    kinds = classify_files(str(root), list(filter(is_image_name, found)))
    others = containers or [match for match in found if match not in kinds and (root / match).is_dir()]
    kept = without_outputs(str(root), kinds, Kind.GRID, Kind.INVERSION, *[Kind.FIGURE] * (not others)) or others
    if not kept:
        raise InputError(f"{path} " + ("matches no images" if re.search(r"[*?]", str(path)) else "does not exist"))
    entered = {match.rpartition("/")[0] for match in found}
    for match in sorted(set(found).difference(kept, kinds, entered)):
        if not any(map(is_hidden, match.split("/"))) and (root / match).is_dir() and _holds_images(root / match):
            raise InputError(
                f"{path} matches both files, such as {kept[0]}, and folders of images, such as {match}; "
                f"end it with a suffix for the files alone, or with /** for the folders"
            )
    return [root / match for match in kept]


def _holds_images(folder: Path) -> bool:
    return Kind.IMAGE in classify_files(str(folder), list(filter(is_image_name, files_under(folder)))).values()


def _open_file(path: Path) -> Store:
    if path.name == _GRID and (settings := read_settings(path.with_name(f"{_GRID}.json"))):
        return _open_grid(path, settings["columns"])
    if path.name.lower().endswith(SUFFIXES):
        return Files([str(path)])
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file")
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(b"\x93NUMPY"):
        return open_npy(path)
    if head[257:262] == b"ustar":  # first, since a tar starts with a name, which may start with PK
        return Tar(path)
    if head.startswith(b"PK"):
        archive = zipfile.ZipFile(path)
        if (names := archive.namelist()) and all(name.endswith(".npy") for name in names):
            with archive:
                return open_npz(path, archive)
        return Zip(path, archive)
    if MAGIC in head[:32]:
        return Lmdb(path)
    if re.match(rb"\x1f\x8b\x08|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", head):
        raise InputError("it is a compressed archive, which cannot be read in place; unpack it first")
    single = Files([str(path)])
    with single.picture(0, 1):  # whatever else it is, say so now
        return single


def _open_folder(folder: Path) -> list[Store]:
    if (folder / LMDB_FILE).is_file():
        return [Lmdb(folder / LMDB_FILE)]
    names = sorted(files_under(folder), key=natural_order)
    kinds = classify_files(str(folder), list(filter(is_image_name, names)))
    shards = [name for name in names if re.fullmatch(r"shard-\d+\.tar", name)]
    arrays = ["images.npy"] * ("images.npy" in names)
    samples = [name for name, kind in kinds.items() if kind is Kind.SAMPLE]
    loose = sorted({re.sub(r"\d+", "*", name) for name in samples if "/" not in name})
    others = [name for name, kind in kinds.items() if kind is Kind.IMAGE] or ([] if loose else samples)
    if len(sets := others[:1] + loose + ["shard-*.tar"] * bool(shards) + arrays) > 1:
        raise InputError(f"it holds several sets ({', '.join(sets)}); name one, such as '{folder / sets[-1]}'")
    pictures = without_outputs(str(folder), kinds, *() if shards or arrays else (Kind.GRID, Kind.INVERSION))
    if pictures and kinds[pictures[0]] is not Kind.GRID:
        return [Folder(folder, pictures)]
    if containers := shards or arrays or pictures:
        stores = []
        for name in containers:
            with blaming(name):
                stores.append(_open_file(folder / name))
        return stores
    inside = next((name for name in names if name.lower().endswith(_CONTAINER_SUFFIXES)), None)
    raise InputError("it holds no images" + (f"; to read {folder / inside}, name that file" if inside else ""))


def _open_grid(path: Path, columns: int) -> Array:
    """The cells of a grid that `sample` wrote, without the spare black ones that end its last row."""
    with Files([str(path)]).picture(0) as picture:
        canvas = np.atleast_3d(np.asarray(picture))
    side, channels = canvas.shape[1] // columns, canvas.shape[2]
    cells = canvas.reshape(-1, side, columns, side, channels).swapaxes(1, 2).reshape(-1, side, side, channels)
    spare = int(np.argmax(cells[::-1][:columns].any((1, 2, 3))))
    return Array(cells[: len(cells) - spare], str(path))
