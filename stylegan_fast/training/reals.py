"""The real images of each step. Which they are depends only on the seed and on how many came before."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.batching import to_device
from stylegan_fast.data import ImageSet
from stylegan_fast.errors import InputError
from stylegan_fast.ranks import Ranks
from stylegan_fast.training.schedule import Moment, Schedule
from stylegan_fast.training.trainer import Batch

CACHE_BYTES = 2**30  # a set that fits at the current resolution is decoded only once at it
_PIXELS_A_READ = 2**24
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def default_resolution(images: ImageSet, most: int) -> int:
    """The largest power of two that needs no enlarging."""
    return min(max(1 << (images.size.bit_length() - 1), 4), most)


def require_readable(images: ImageSet) -> None:
    """Before the first step, since a set from which an image is removed later is another set."""
    if not images.checked and (unreadable := images.readable().skipped):
        raise InputError(f"{unreadable[0]} (1 of {len(unreadable)}); remove such images, or pass --skip-unreadable")


def require_labels(images: ImageSet) -> np.ndarray:
    if images.labels is None:
        raise InputError(
            f"{images.description} has no labels; give each class a sub-folder, or add a dataset.json or, "
            "in an .npz file, an array named labels"
        )
    if images.label_names and _SPLITS.issuperset(map(str.lower, images.label_names)):
        raise InputError(
            f"the classes of {images.description} would be {', '.join(images.label_names)}; name one of those folders"
        )
    return images.labels


def label_width(images: ImageSet) -> int:
    labels = require_labels(images)
    return labels.shape[1] if labels.ndim == 2 else max(int(labels.max()) + 1, len(images.label_names or ()))


class Reals:
    """Images are read at the full `resolution`, and are box-averaged from there, as the discriminator would."""

    def __init__(self, images: ImageSet, resolution: int, channels: int, c_dim: int, device: torch.device) -> None:
        self.images, self.resolution, self.channels, self.c_dim = images, resolution, channels, c_dim
        self.device = device
        self._cache, self._cached = np.empty((0, 0), np.uint8), np.empty(0, bool)

    def steps(self, schedule: Schedule, start: int, seed: int, ranks: Ranks) -> Iterator[tuple[Moment, Batch]]:
        """This rank's share of each step after `start` images. Epochs follow on, each in a new order, without end."""
        count = len(self.images)

        @functools.lru_cache(2)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([seed, epoch, 0, 1]).permutation(count)

        def plan(seen: int, resolution: int) -> Iterator[tuple[Moment, np.ndarray, np.ndarray]]:
            while (moment := schedule.at(seen)).resolution == resolution:
                own = range(seen + ranks.rank, seen + moment.batch_size, ranks.size)
                others = np.random.default_rng([seed, seen, ranks.rank, 2]).integers(count, size=len(own))
                yield moment, np.array([order(place // count)[place % count] for place in own]), others
                seen += moment.batch_size

        while True:
            size = schedule.at(start).resolution
            steps, ahead = itertools.tee(plan(start, size))
            with contextlib.closing(self.pixels((indices for _, indices, _ in ahead), size)) as batches:
                for (moment, indices, others), pixels in zip(steps, batches, strict=False):
                    yield moment, Batch(pixels, self.labels(indices), self.labels(others))
                    start += moment.batch_size

    def labels(self, indices: np.ndarray) -> Tensor | None:
        if not self.c_dim:
            return None
        labels = to_device(require_labels(self.images)[indices], self.device)
        return (labels if labels.ndim == 2 else F.one_hot(labels, self.c_dim)).float()

    def pixels(self, groups: Iterable[np.ndarray], size: int) -> Generator[Tensor, None, None]:
        """uint8 [n, size, size, C] on the device, for each group of indices."""
        shape = len(self.images), size, size, self.channels
        if self._cache.shape != shape:
            rows = len(self.images) if np.prod(shape) <= CACHE_BYTES else 0
            self._cache, self._cached = np.empty((rows, *shape[1:]), np.uint8), np.zeros(rows, bool)
        if not len(self._cache):
            yield from self._streamed(groups, size)
            return
        for indices in groups:
            if len(missing := np.unique(indices[~self._cached[indices]])):
                self._cache[missing], self._cached[missing] = next(self._streamed([missing], size)).cpu().numpy(), True
            yield to_device(self._cache[indices], self.device)

    def _streamed(self, groups: Iterable[np.ndarray], size: int) -> Iterator[Tensor]:
        """The reader decodes later images while the caller trains on these."""
        groups, ahead = itertools.tee(groups)
        most = min(max(_PIXELS_A_READ // self.resolution**2, 1), 64)
        reads = self.images.batches(most, self.resolution, itertools.chain.from_iterable(ahead), self.channels)
        pictures = itertools.chain.from_iterable(self._shrunk(read, size) for read in reads)
        for indices in groups:
            yield torch.stack(list(itertools.islice(pictures, len(indices))))

    def _shrunk(self, read: np.ndarray, size: int) -> Tensor:
        pixels = to_device(read, self.device)
        if size == self.resolution:
            return pixels
        averaged = F.avg_pool2d(pixels.permute(0, 3, 1, 2).float(), self.resolution // size)
        return averaged.round_().permute(0, 2, 3, 1).byte()
