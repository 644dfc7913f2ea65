"""How much of each image every class covers, and the files that keep it."""

import dataclasses
import json
import os
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_fast.files import atomic_path, user_path
from stylegan_fast.metrics.frechet import float64_home
from stylegan_fast.perception.classes import NO_CLASS, class_names
from stylegan_fast.records import versioned

FORMAT, VERSION = "stylegan-fast tally", 1
PAPER_CLASSES = 336  # of the Unified Perceptual Parsing network, whose class 0 is "none"
_PIXELS_AT_ONCE = 2**24
_DAMAGED = "the file is damaged, or is not a tally"


def segmentation_statistics(masks: Tensor | np.ndarray | Iterable[Any], num_classes: int) -> Tensor:
    """Each class's area in each mask, in percent: float64 [N, num_classes], on the masks' device.

    `masks` hold class numbers from 0, as [N, H, W], [N, 1, H, W], or a list of [H, W] that may differ in size.
    """
    count = len(class_names(num_classes))
    if isinstance(masks, Tensor | np.ndarray):
        masks = masks[:, 0] if masks.ndim == 4 and masks.shape[1] == 1 else masks
        if masks.ndim != 3 or 0 in masks.shape[1:]:
            raise InputError(f"the masks have shape {list(masks.shape)}; expected class numbers [N, H, W]")
        step = max(1, _PIXELS_AT_ONCE // (masks.shape[1] * masks.shape[2]))
        parts = [_areas(_numbers(masks[at : at + step], count), count) for at in range(0, len(masks) or 1, step)]
    else:
        rows = (mask if isinstance(mask, Tensor) else np.asarray(mask) for mask in masks)
        parts = [segmentation_statistics(mask[None], count) for mask in rows]
    return torch.cat(parts) if parts else torch.zeros(0, count, dtype=torch.float64)


def _numbers(masks: Tensor | np.ndarray, count: int) -> Tensor:
    if isinstance(masks, np.ndarray):
        if masks.dtype.kind not in "biuf":
            raise InputError(f"the masks hold {masks.dtype}; expected class numbers")
        masks = torch.from_numpy(masks.astype(np.float64 if masks.dtype.kind == "f" else np.int64, order="C"))
    if masks.is_floating_point() and not torch.equal(masks, masks.round()):
        raise InputError("a mask holds fractions or NaN; expected class numbers, such as the argmax of logits")
    numbers = masks.long()
    low, high = torch.stack(numbers.aminmax()).tolist() if len(numbers) else (0, 0)
    if low < 0 or high >= count:
        raise InputError(f"a mask holds the value {low if low < 0 else high}, but the classes are 0 to {count - 1}")
    return numbers


def _areas(masks: Tensor, count: int) -> Tensor:
    """One histogram serves the batch: each mask has its own run of bins."""
    starts = count * torch.arange(len(masks), device=masks.device)
    pixels = torch.bincount((masks + starts[:, None, None]).flatten(), minlength=count * len(masks))
    pixels = pixels.to(float64_home(pixels.device))
    return pixels.view(-1, count).double() * 100 / masks.shape[1:].numel()


@dataclasses.dataclass(frozen=True, eq=False)
class SegmentationTally:
    """The areas [images, classes] of one set, in percent."""

    areas: np.ndarray
    names: Sequence[str] = ()  # by default the classes' numbers
    segmenter: dict[str, Any] | None = None  # what made the masks, where that is known

    def __post_init__(self) -> None:
        areas = np.asarray(self.areas.cpu() if isinstance(self.areas, Tensor) else self.areas)
        if areas.ndim != 2 or areas.dtype.kind not in "iuf":
            raise InputError(f"the tally is {areas.dtype} {list(areas.shape)}; expected areas [images, classes]")
        names = class_names(self.names if len(self.names) else areas.shape[1])
        if len(names) != areas.shape[1]:
            raise InputError(f"the tally has {areas.shape[1]} classes, but {len(names)} are named")
        if not (areas >= 0).all() or not np.allclose(areas.sum(1, np.float64), 100, rtol=1e-3):
            raise InputError("each row of a tally should hold areas in percent, which add up to 100")
        object.__setattr__(self, "areas", areas.astype(np.float64, copy=False))
        object.__setattr__(self, "names", names)

    def __len__(self) -> int:
        return len(self.areas)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        path = user_path(path)
        header = {"format": FORMAT, "version": VERSION, "names": self.names, "segmenter": self.segmenter}
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path, overwrite=overwrite) as partial, partial.open("wb") as file:
            np.savez_compressed(file, tally=json.dumps(header), areas=self.areas)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "SegmentationTally":
        """A file that `save` wrote, or an .npy of shares (as the paper's authors publish) or percentages."""
        path = user_path(path)
        try:
            with path.open("rb") as file:
                stored = np.load(file, allow_pickle=False)
                return _from_shares(stored, path) if isinstance(stored, np.ndarray) else _from_archive(stored)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except Exception as error:  # a parser that meets damaged bytes can raise anything
            cause = getattr(error, "strerror", None) or _DAMAGED
            raise InputError(f"{path}: {cause}") from error


def is_tally_file(path: Path) -> bool:
    """Images and masks have three or four axes, and a tally has two."""
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r").ndim == 2
        with zipfile.ZipFile(path) as archive:
            return "tally.npy" in archive.namelist()
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # the reader that is tried next says what is wrong
        return False


def _from_archive(stored: Any) -> SegmentationTally:
    with versioned(stored["tally"].item(), VERSION, _DAMAGED) as header:
        names, segmenter = header["names"], header["segmenter"]
    return SegmentationTally(stored["areas"], names, segmenter)


def _from_shares(rows: np.ndarray, path: Path) -> SegmentationTally:
    filled = rows[rows.any(1)].astype(np.float64)
    if len(filled) < len(rows):  # the authors' code leaves them when a folder is smaller than the sample
        warnings.warn(f"stylegan-fast: {path}: left out {len(rows) - len(filled)} rows of zeros", stacklevel=3)
    if not np.allclose(filled.sum(1), 1, rtol=1e-3):
        return SegmentationTally(filled)
    names = class_names(rows.shape[1])
    return SegmentationTally(100 * filled, (NO_CLASS, *names[1:]) if len(names) == PAPER_CLASSES else names)
