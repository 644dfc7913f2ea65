"""Images in memory or on disk, as an image set."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stylegan_fast.models.generator import Generator


def open_targets(images: Any) -> Any:
    from stylegan_fast.data import open_images

    return open_images(images)


def target_batches(images: Any, G: Generator, size: int, indices: Sequence[int]) -> Iterator[np.ndarray]:
    return images.batches(size, G.img_resolution, indices, G.img_channels)
