"""Differentiable augmentation (Zhao et al. 2020): the discriminator sees reals and fakes through the same changes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def augmentation_draws(count: int, size: int, names: str, random: torch.Generator) -> list[Tensor]:
    """What `augmented` needs for `count` images, for each of the augmentations in `names`, which has commas."""
    reach = (size + 4) // 8
    source: dict[str, Any] = {"generator": random, "device": random.device}
    shifts = {"translation": (-reach, reach + 1), "cutout": (-size, 1)}
    return [
        torch.randint(*shifts[name], (2, count, 1, 1), **source)
        if name in shifts
        else torch.rand(3, count, 1, 1, 1, **source)
        for name in filter(None, names.split(","))
    ]


def augmented(images: Tensor, names: str, draws: Sequence[Tensor]) -> Tensor:
    """Each of `images` [N, C, H, W], changed by its own draws."""
    for name, own in zip(filter(None, names.split(",")), draws, strict=True):
        images = AUGMENTATIONS[name](images, own)
    return images


def _color(images: Tensor, draws: Tensor) -> Tensor:
    """Brightness by up to 0.5 either way, saturation times 0 to 2, and contrast times 0.5 to 1.5."""
    draws = draws.to(images.dtype)
    images = images.mean(1, keepdim=True).lerp(images, 2 * draws[0])
    return images.mean((1, 2, 3), keepdim=True).lerp(images, draws[1] + 0.5) + (draws[2] - 0.5)


def _translation(images: Tensor, draws: Tensor) -> Tensor:
    """By up to an eighth of the side, with zeros moving in."""
    size = images.shape[2]
    rows, columns = _shifted_places(images, draws)
    for axis, places in ((2, rows), (3, columns)):
        inside = places.clamp(0, size - 1)
        images = images.gather(axis, inside.expand_as(images)) * (inside == places)
    return images


def _cutout(images: Tensor, draws: Tensor) -> Tensor:
    """Zeros in a square of half the side, whose centre may be anywhere."""
    size = images.shape[2]
    rows, columns = _shifted_places(images, draws)
    inside = [(places >= -size // 4) & (places < size // 4) for places in (rows, columns)]
    return images.masked_fill(inside[0] & inside[1], 0)


def _shifted_places(images: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
    """Row numbers [N, 1, H, 1] and column numbers [N, 1, 1, W], each image's moved by its `shifts`."""
    rows, columns = torch.arange(images.shape[2], device=images.device) + shifts
    return rows[:, :, :, None], columns[:, :, None]


AUGMENTATIONS = {"color": _color, "translation": _translation, "cutout": _cutout}
