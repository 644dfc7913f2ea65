"""Where images come from: seeds or stored latents. Each image has a number: its seed, or its row."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.data.arrays import refuse_appended
from stylegan_fast.errors import InputError, require_choice
from stylegan_fast.files import user_path
from stylegan_fast.latents import Seeds, SeedsLike, seeds_to_z
from stylegan_fast.models.generator import Generator

SPACES = ("z", "w", "w+")
MAX_NPZ_BYTES = 2**31  # an archive's array is read whole, whereas a .npy file is mapped
_SPACE_OF_KEY = {"w": "w", "ws": "w", "dlatents": "w", "z": "z"}
_CHUNK_VALUES = 2**22


class SeededLatents:
    """The z of each seed."""

    prefix, digits, space = "seed", 4, "z"

    def __init__(self, G: Generator, seeds: SeedsLike) -> None:
        self.seeds, self.z_dim = Seeds(seeds), G.z_dim

    def __len__(self) -> int:
        return len(self.seeds)

    def __contains__(self, number: int) -> bool:
        return number in self.seeds

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        return self.seeds.take(positions)

    def latents(self, positions: np.ndarray) -> Tensor:
        return seeds_to_z(self.numbers(positions).tolist(), self.z_dim)

    def identity(self, whole: bool) -> dict[str, Any]:
        """What decides each numbered image, or with `whole` their choice and order too."""
        return {"seeds": str(self.seeds)} if whole else {}


class StoredLatents:
    """An array of latents, checked against a generator.

    `space` is "z" ([N, z_dim]), "w" ([N, w_dim]) or "w+" ([N, num_ws, w_dim]); N may be left out for one image.
    It is needed only where the shape could mean more than one of them.
    """

    prefix, digits = "proj", 2

    def __init__(self, G: Generator, values: Any, space: str | None = None, *, name: str = "latents") -> None:
        values = values.detach().cpu().double().numpy() if isinstance(values, Tensor) else np.asanyarray(values)
        if values.dtype.kind not in "fiu" or not values.size:
            raise InputError(f"{name}: expected numbers, but found {values.dtype} of shape {list(values.shape)}")
        self.space = _space_of(G, values.shape, space, name)
        if values.ndim < (3 if self.space == "w+" else 2):
            values = values[None]
        self.values = values[:, None] if self.space == "w" and values.ndim == 2 else values
        self.num_ws = G.num_ws
        for first, chunk in self._chunks():
            if not (finite := np.isfinite(chunk).reshape(len(chunk), -1).all(1)).all():
                raise InputError(f"{name}: latent {first + finite.argmin()} holds NaN or infinity")

    def __len__(self) -> int:
        return len(self.values)

    def __contains__(self, number: int) -> bool:
        return number < len(self)

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        return positions

    def latents(self, positions: np.ndarray) -> Tensor:
        rows = torch.from_numpy(np.asarray(self.values[positions], np.float64))
        return rows if self.space == "z" else rows.expand(-1, self.num_ws, -1)

    def identity(self, whole: bool) -> dict[str, Any]:
        digest = hashlib.sha256()
        for _, chunk in self._chunks():
            digest.update(chunk.data)
        return {"latents": f"{self.space} {digest.hexdigest()}"}

    def _chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        rows = max(1, _CHUNK_VALUES // self.values[0].size)
        for first in range(0, len(self), rows):
            yield first, np.ascontiguousarray(self.values[first : first + rows], "<f8")


Source = SeededLatents | StoredLatents


def choose_source(G: Generator, seeds: SeedsLike | None, latents: Any, space: str | None) -> Source:
    if (seeds is None) == (latents is None):
        raise InputError("pass either seeds (--seeds 0-99,123) or stored latents (--latents FILE), and not both")
    if seeds is not None:
        if space is not None:
            raise InputError("--space (space=) describes stored latents; seeds always give z")
        return SeededLatents(G, seeds)
    if isinstance(latents, str | os.PathLike):
        return load_latents(G, latents, space)
    return latents if isinstance(latents, StoredLatents) else StoredLatents(G, latents, space)


def load_latents(G: Generator, path: str | os.PathLike[str], space: str | None = None) -> StoredLatents:
    """Latents from a .npy file, or from the array named w, ws, dlatents or z (or the only array) of a .npz file."""
    path = user_path(path)
    try:
        key, values = _read(path, space)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except Exception:  # a parser that meets damaged bytes can raise anything
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers; save latents with numpy.save or numpy.savez"
        ) from None
    # One image's per-layer w is often saved as [num_ws, w_dim], so a name alone does not settle that shape.
    if space is None and (_SPACE_OF_KEY.get(key) == "z" or G.num_ws == 1 or values.shape != (G.num_ws, G.w_dim)):
        space = _SPACE_OF_KEY.get(key)
    return StoredLatents(G, values, space, name=str(path))


def _read(path: Path, space: str | None) -> tuple[str, np.ndarray]:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.memmap):
        refuse_appended(loaded.shape, path.stat().st_size - loaded.offset - loaded.nbytes)
        return "", loaded
    with loaded as archive:
        if any(name.endswith("/data.pkl") for name in archive.files):
            raise InputError(
                "it is a PyTorch file; save the latents with numpy.savez(path, w=tensor.numpy(force=True))"
            )
        named = [key for key, own in _SPACE_OF_KEY.items() if key in archive and (space or own).startswith(own)]
        if not named and len(archive.files) != 1:
            raise InputError(f"it holds {archive.files!r:.200}; expected an array named w or z")
        key = (named or archive.files)[0]
        if archive.zip.getinfo(archive.zip.namelist()[archive.files.index(key)]).file_size > MAX_NPZ_BYTES:
            raise InputError(f"{key} is larger than 2 GiB; save it as .npy, which is read piece by piece")
        return key, np.asarray(archive[key])


def _space_of(G: Generator, shape: tuple[int, ...], space: str | None, name: str) -> str:
    if space is not None:
        require_choice("space", space, SPACES)
    fits = {
        "z": len(shape) in (1, 2) and shape[-1] == G.z_dim,
        "w": shape[-1:] == (G.w_dim,) and (len(shape) < 3 or shape[1:] == (1, G.w_dim)),
        "w+": len(shape) < 4 and shape[-2:] == (G.num_ws, G.w_dim) and (G.num_ws > 1 or space == "w+"),
    }
    if space == "w" and len(shape) == 3 and fits["w+"]:
        return "w+"
    readings = [reading for reading in SPACES if fits[reading] and space in (None, reading)]
    if not readings:
        raise InputError(
            f"{name}: shape {list(shape)} does not fit{f' {space} of' if space else ''} this network, which takes "
            f"z [N, {G.z_dim}], w [N, {G.w_dim}] or w+ [N, {G.num_ws}, {G.w_dim}]"
        )
    if len(readings) > 1:
        meanings = {"z": "z", "w": "w (a row for each image)", "w+": "w+ (one image, a row for each layer)"}
        choices = " or ".join(meanings[reading] for reading in readings)
        raise InputError(
            f"{name}: shape {list(shape)} could be {choices}; pass `sample` --space (space=), or for any command save "
            f"it with numpy.savez as z= or as w= of shape [N, {G.num_ws} or 1, {G.w_dim}]"
        )
    return readings[0]
