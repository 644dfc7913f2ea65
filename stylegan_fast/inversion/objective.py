"""How far a picture is from its target: mean absolute pixel error, and LPIPS."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.perception.lpips import LPIPS, MIN_SIZE

PERCEPTUAL_SIZE = 256  # larger images are box-averaged to this


def pixel_errors(images: Tensor, targets: Tensor) -> Tensor:
    return (images - targets).abs().mean((1, 2, 3))


def forgive_overshoot(images: Tensor, targets: Tensor) -> Tensor:
    """A file cannot hold a value past white or black, so going further where the target is saturated is no error."""
    return torch.where((targets.abs() == 1) & (images * targets > 1), targets, images)


def perceptual_view(images: Tensor) -> Tensor:
    size = images.shape[-1]
    if size > PERCEPTUAL_SIZE:
        boxes = PERCEPTUAL_SIZE, size // PERCEPTUAL_SIZE  # on a GPU, avg_pool2d's gradient is slow
        return images.unflatten(2, boxes).mean(3).unflatten(3, boxes).mean(4)
    return images if size >= MIN_SIZE else F.interpolate(images, MIN_SIZE)


class Objective:
    """Pixel error plus `weight` times LPIPS. With no `lpips`, pixel error alone."""

    def __init__(self, lpips: LPIPS | None, weight: float) -> None:
        self.lpips, self.weight = lpips, weight

    def prepare(self, targets: Tensor) -> list[Tensor]:
        """What every step needs of the targets."""
        return [targets] if self.lpips is None else [targets, *self.lpips.prepare_targets(perceptual_view(targets))]

    def __call__(self, images: Tensor, prepared: Sequence[Tensor]) -> Tensor:
        images = forgive_overshoot(images, prepared[0])
        errors = pixel_errors(images, prepared[0])
        return errors if self.lpips is None else errors + self.weight * self.distances(images, prepared)

    def distances(self, images: Tensor, prepared: Sequence[Tensor]) -> Tensor:
        """LPIPS, [N]."""
        assert self.lpips is not None
        return self.lpips.to_targets(perceptual_view(images), prepared[1:])
