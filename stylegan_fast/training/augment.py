"""Differentiable augmentation (Zhao et al. 2020): the discriminator sees reals and fakes through the same changes."""

import torch
from torch import Tensor


def augmented(images: Tensor, names: str, random: torch.Generator) -> Tensor:
    """Each of `images` [N, C, H, W] with its own draw of the augmentations in `names`, which has commas."""
    for name in filter(None, names.split(",")):
        images = AUGMENTATIONS[name](images, random)
    return images


def _color(images: Tensor, random: torch.Generator) -> Tensor:
    """Brightness by up to 0.5 either way, saturation times 0 to 2, and contrast times 0.5 to 1.5."""
    draws = torch.rand(3, len(images), 1, 1, 1, generator=random, device=images.device, dtype=images.dtype)
    images = images.mean(1, keepdim=True).lerp(images, 2 * draws[0])
    return images.mean((1, 2, 3), keepdim=True).lerp(images, draws[1] + 0.5) + (draws[2] - 0.5)


def _translation(images: Tensor, random: torch.Generator) -> Tensor:
    """By up to an eighth of the side, with zeros moving in."""
    size = images.shape[2]
    reach = (size + 4) // 8
    rows, columns = _shifted_places(images, -reach, reach + 1, random)
    for axis, places in ((2, rows), (3, columns)):
        inside = places.clamp(0, size - 1)
        images = images.gather(axis, inside.expand_as(images)) * (inside == places)
    return images


def _cutout(images: Tensor, random: torch.Generator) -> Tensor:
    """Zeros in a square of half the side, whose centre may be anywhere."""
    size = images.shape[2]
    rows, columns = _shifted_places(images, -size, 1, random)
    inside = [(places >= -size // 4) & (places < size // 4) for places in (rows, columns)]
    return images.masked_fill(inside[0] & inside[1], 0)


def _shifted_places(images: Tensor, low: int, high: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Row numbers [N, 1, H, 1] and column numbers [N, 1, 1, W], each image's moved by `low` to `high` - 1."""
    shifts = torch.randint(low, high, (2, len(images), 1, 1), generator=random, device=images.device)
    rows, columns = torch.arange(images.shape[2], device=images.device) + shifts
    return rows[:, :, :, None], columns[:, :, None]


AUGMENTATIONS = {"color": _color, "translation": _translation, "cutout": _cutout}
