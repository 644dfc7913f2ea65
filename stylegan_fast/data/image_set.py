"""A numbered set of images, decoded on demand by a pool of threads."""

import bisect
import collections
import functools
import hashlib
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from stylegan_fast.batching import in_batches
from stylegan_fast.data.decoding import MAX_PIXELS
from stylegan_fast.data.folders import Files
from stylegan_fast.data.pixels import MODES, to_pixels
from stylegan_fast.data.store import Store, blaming
from stylegan_fast.errors import InputError, UnreadableImageError, require_count
from stylegan_fast.progress import rank_progress_bar
from stylegan_fast.ranks import Ranks

MAX_WORKERS = 32
_SIZE_PROBES = 32
_PIXELS_A_TASK = 2**16  # small images go to a thread several at a time

T = TypeVar("T")


class ImageSet:
    """Made by `open_images`.

    `labels` is None, int64 [N] classes or float32 [N, width] vectors. `label_names` is None or names the classes.
    `skipped` has a message for each image that `skip_unreadable` left out, and `checked` says that it has looked.
    `folders` are those that it takes whole: a picture saved in one would join the set.
    """

    def __init__(self, stores: Sequence[Store], description: str, skipped: dict[int, str] | None = None) -> None:
        self._stores, self.description = stores, description
        self._starts = [0, *itertools.accumulate(map(len, stores))]
        self._left_out, self.checked = skipped or {}, skipped is not None
        self._kept = np.delete(np.arange(self._starts[-1]), list(skipped)) if skipped else None
        self.skipped = list(self._left_out.values())
        self.folders = [store.folder for store in stores if store.folder is not None]
        self.labels: np.ndarray | None = None
        self.label_names: list[str] | None = None
        labels = [store.labels for store in stores if store.labels is not None]
        kinds = {(part.shape[1:], tuple(store.label_names or ())) for store, part in zip(stores, labels, strict=False)}
        if len(labels) == len(stores) and len(kinds) == 1:
            self.labels = np.delete(np.concatenate(labels), list(self._left_out), axis=0)
            self.label_names = stores[0].label_names

    def __len__(self) -> int:
        return self._starts[-1] - len(self.skipped)

    def __repr__(self) -> str:
        return f"<ImageSet of {len(self):,} from {self.description}>"

    def name(self, index: int) -> str:
        """A file's path, `archive.zip/member.png` or `images.npy[3]`."""
        store, place = self._locate(index)
        return store.name(place)

    @functools.cached_property
    def size(self) -> int:
        """The commonest shorter side, among a few images spread over the set."""
        sides = []
        for index in np.linspace(0, len(self) - 1, min(len(self), _SIZE_PROBES)).astype(int):
            store, place = self._locate(index)
            with blaming(store.name(place)):
                sides.append(store.shorter_side(place))
        return collections.Counter(sides).most_common(1)[0][0]

    def fingerprint(self) -> str:
        """A hash of the images, their order and their labels as they are now. Names and places do not count."""
        with blaming(self.description):
            digest = hashlib.sha256(b"".join(store.digest() for store in self._stores))
        digest.update(repr(sorted(self._left_out)).encode())
        if self.labels is not None:
            digest.update(self.labels.tobytes())
        return digest.hexdigest()

    def batches(
        self, batch_size: int, size: int | None = None, indices: Iterable[int] | None = None, channels: int = 3
    ) -> Iterator[np.ndarray]:
        """New uint8 arrays [n, size, size, channels], in the order of `indices`, which is read a little ahead."""
        require_count("the batch size", batch_size)
        side = self.size if size is None else require_count("the image size", size)
        if side**2 > MAX_PIXELS:
            raise InputError(f"the image size is {side}; the limit is {int(MAX_PIXELS**0.5)}")
        if channels not in MODES:
            raise InputError(f"images can be read with 1 to 4 channels, not {channels}")
        groups = in_batches(range(len(self)) if indices is None else indices, batch_size)
        if len(self._stores) == 1 and (stored := self._stores[0].ready(side, channels)) is not None:
            gather = (np.array([self._locate(index)[1] for index in group]) for group in groups)
            return _in_order(lambda places: np.ascontiguousarray(stored[places]), gather, ahead=2)
        return self._decoded(groups, batch_size, side, channels)

    def masks(self, indices: Iterable[int] | None = None) -> Iterator[np.ndarray]:
        """Each image's stored integers [H, W], such as palette indices, at its own size."""

        return _in_order(self._mask, range(len(self)) if indices is None else indices)

    def readable(self, as_masks: bool = False, ranks: Ranks | None = None) -> "ImageSet":
        """This set without the images that cannot be decoded. Finding them takes a pass over all, made only once.

        `ranks` share that pass, and must all make this call.
        """
        if self.checked:
            return self

        def problem(index: int) -> str | None:
            try:
                self._mask(index) if as_masks else self._pixels(index, 1, 3)
            except UnreadableImageError as error:
                return str(error)
            return None

        ranks = ranks or Ranks()
        share, found = range(ranks.rank, len(self), ranks.size), []
        with rank_progress_bar("Checking images", ranks.rank, ranks.size) as progress:
            for at, message in enumerate(_in_order(problem, share)):
                if message is not None:
                    found.append((share[at], message))
                if progress is not None:
                    progress(at + 1, len(share))
        skipped = dict(sorted(itertools.chain.from_iterable(ranks.exchange(found))))
        if len(skipped) == len(self):
            raise UnreadableImageError(f"no image in {self.description} can be read; {skipped[0]}")
        return ImageSet(self._stores, self.description, skipped)

    def files(self) -> dict[tuple[int, int], str]:
        """The images that are files of their own, by device and inode, which links and spellings do not change."""
        paths = (path for store in self._stores if isinstance(store, Files) for path in store.paths)
        return {((found := os.stat(path)).st_dev, found.st_ino): path for path in paths if os.path.exists(path)}  # noqa: PTH110, PTH116

    def _decoded(self, groups: Iterable[list[int]], batch_size: int, size: int, channels: int) -> Iterator[np.ndarray]:
        step = max(1, min(_PIXELS_A_TASK // size**2, batch_size // _workers()))

        def tasks() -> Iterator[tuple[np.ndarray, list[int], int]]:
            for group in groups:
                batch = np.empty((len(group), size, size, channels), np.uint8)
                yield from ((batch, group, start) for start in range(0, len(group), step))

        def fill(task: tuple[np.ndarray, list[int], int]) -> np.ndarray | None:
            batch, group, start = task
            for row, index in enumerate(group[start : start + step], start):
                batch[row] = self._pixels(index, size, channels)
            return batch if start + step >= len(group) else None

        return (batch for batch in _in_order(fill, tasks(), 2 * (batch_size // step + _workers())) if batch is not None)

    def _pixels(self, index: int, size: int, channels: int) -> np.ndarray:
        store, place = self._locate(index)
        with blaming(store.name(place)), store.picture(place, size) as picture:
            return to_pixels(picture, size, channels)

    def _mask(self, index: int) -> np.ndarray:
        store, place = self._locate(index)
        with blaming(store.name(place)):
            return store.mask(place)

    def _locate(self, index: int) -> tuple[Store, int]:
        index = operator.index(index)
        if not 0 <= index < len(self):
            raise InputError(f"there is no image {index} among the {len(self):,} of {self.description}")
        if self._kept is not None:
            index = int(self._kept[index])
        part = bisect.bisect_right(self._starts, index) - 1
        return self._stores[part], index - self._starts[part]


def refuse_overlap(real: object, generated: object) -> None:
    """One set on both sides is a test of the noise floor, but a part of one in the other is a mistake."""
    if isinstance(real, ImageSet) and isinstance(generated, ImageSet):
        ours, theirs = real.files(), generated.files()
        if ours.keys() != theirs.keys() and (shared := [path for file, path in ours.items() if file in theirs]):
            raise InputError(
                f"{len(shared):,} images, such as {shared[0]}, are both real ({real.description}) and generated "
                f"({generated.description}); move one set out of the other, or name each by a pattern of its own"
            )


def skipped_counts(**sides: object) -> dict[str, int]:
    """For a result to record: `<side>_skipped` for each side that is an image set with images left out."""
    return {f"{name}_skipped": len(it.skipped) for name, it in sides.items() if isinstance(it, ImageSet) and it.skipped}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _workers() -> int:
    return min(MAX_WORKERS, usable_cores())


def _in_order(function: Callable[..., T], items: Iterable[object], ahead: int | None = None) -> Iterator[T]:
    """A parallel `map` that, unlike an executor's, takes only `ahead` items before they are needed."""
    pending: collections.deque[Future[T]] = collections.deque()
    pool = ThreadPoolExecutor(_workers(), "images")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or 2 * _workers()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # No waiting: the garbage collector may run this on one of the pool's threads.
        pool.shutdown(wait=False, cancel_futures=True)
