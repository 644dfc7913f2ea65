"""Opening the images to invert, which may also be floats as a generator gives them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.data import ImageSet, ImageSource, open_images
from stylegan_fast.errors import InputError
from stylegan_fast.models.generator import Generator

MAX_FLOAT = 16  # a generator overshoots [-1, 1], but not by this much


def open_targets(images: ImageSource, skip_unreadable: bool = False) -> ImageSet:
    several = isinstance(images, list | tuple | Iterator)
    source: Any = [_as_bytes(item) for item in images] if several else _as_bytes(images)  # type: ignore[union-attr]
    return open_images(source, skip_unreadable=skip_unreadable)


def target_batches(images: ImageSet, G: Generator, size: int, indices: Iterable[int]) -> Iterator[np.ndarray]:
    """uint8 [n, H, W, C], as `G` draws them."""
    return images.batches(size, G.img_resolution, indices, G.img_channels)


def _as_bytes(item: Any) -> Any:
    if isinstance(item, Tensor):
        item = item[None] if item.ndim == 3 and len(item) == 3 else item  # in PyTorch, that is one colour image
        item = item.detach().to("cpu", torch.float32 if item.is_floating_point() else item.dtype).numpy()
    if not (isinstance(item, np.ndarray) and item.dtype.kind == "f" and item.size):
        return item
    if not (-MAX_FLOAT < item.min() < 0 and item.max() < MAX_FLOAT):
        raise InputError(
            f"the images are floats from {item.min():.3g} to {item.max():.3g}, so their range may not be [-1, 1]; "
            "pass uint8, which is (x * 255).round() for [0, 1] and (x * 127.5 + 128).clip(0, 255) for [-1, 1]"
        )
    return (item.astype(np.float32) * 127.5 + 128).clip(0, 255).astype(np.uint8)
