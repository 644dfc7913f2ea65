"""Attributes that need no trained network. Each gives an amount [N] for images [N, C, H, W] in about [-1, 1]."""

from torch import Tensor


def bright(images: Tensor) -> Tensor:
    return images.clamp(-1, 1).mean((1, 2, 3))


def tinted(images: Tensor) -> Tensor:
    """How far a pixel's channels are apart, on average: zero for a grey image."""
    darkest, lightest = images.clamp(-1, 1).aminmax(dim=1)
    return (lightest - darkest).mean((1, 2))


def dark_background(images: Tensor) -> Tensor:
    """The darkness of the two upper corners, which a centred portrait leaves free."""
    side = max(1, min(images.shape[2:]) // 8)
    return -(bright(images[:, :, :side, :side]) + bright(images[:, :, :side, -side:])) / 2


PIXEL_ATTRIBUTES = {"bright": bright, "tinted": tinted, "dark-background": dark_background}
