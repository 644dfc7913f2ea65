"""What the metrics of a run share from one generator to the next: the device, networks, and the real images."""

import contextlib
import functools
import json
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.batching import largest_batch, one_or_several, power_of_two_within, to_device
from stylegan_fast.data import ImageSet, open_images, refuse_overlap, skipped_counts
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.files import user_path
from stylegan_fast.metrics.statistics import Arrays, Statistics, cached
from stylegan_fast.progress import Progress

MAX_BATCH = 256

ProgressBars = Callable[[str], contextlib.AbstractContextManager[Progress | None]]
T = TypeVar("T")


class Bench:
    """`options` are the keywords of `Evaluator` that are not None."""

    def __init__(
        self,
        data: Any,
        device: torch.device,
        precision: str,
        batch_size: int | None,
        progress: ProgressBars | None,
        options: Mapping[str, Any],
    ) -> None:
        self.device, self.precision, self.options = device, precision, options
        self.batch_size = None if batch_size is None else require_count("the batch size", batch_size)
        self._data, self._bars = data, progress or (lambda description: contextlib.nullcontext())
        self._loaded: dict[Hashable, Any] = {}
        self.statistics: dict[str, Statistics] = {}  # all that have been used

    def once(self, key: Hashable, load: Callable[[], T]) -> T:
        """`load()`, kept for the run."""
        if key not in self._loaded:
            with torch.inference_mode(False):
                self._loaded[key] = load()
        return self._loaded[key]

    @contextlib.contextmanager
    def progress(self, description: str) -> Iterator[Progress]:
        with self._bars(description) as progress:
            yield progress or (lambda done, total: None)

    def choose_batch_size(self, activation: int) -> int:
        """For images whose largest activation has that many values."""
        # On a GPU these networks may store float32, where our generator stores float16.
        values = activation if self.device.type == "cpu" else 2 * activation
        return self.batch_size or power_of_two_within(min(MAX_BATCH, largest_batch(self.device, values)))

    @functools.cached_property
    def data(self) -> ImageSet:
        if self._data is None:
            raise InputError(
                "this metric compares with real images; pass --data (data=), or --statistics (statistics=)"
            )
        return open_images(self._data, skip_unreadable=self.options.get("skip_unreadable", False))

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.data.fingerprint()

    @property
    def labelled(self) -> bool:
        return self._data is not None and self.data.labels is not None

    @property
    def skipped(self) -> dict[str, int]:
        return {} if self._data is None else skipped_counts(real=self.data)

    def refuse_overlap(self, generated: object) -> None:
        if self._data is not None and isinstance(generated, ImageSet):
            refuse_overlap(self.data, generated)

    def real_identity(self, kind: str) -> str:
        """The fingerprint of the real images, or of those that the user's statistics of this kind were made from."""
        if identities := {str(found.settings.get("data")) for found in self._given(kind).values()}:
            if self._data is not None:
                identities.add(self.fingerprint)
            if len(identities) > 1:
                raise InputError(f"{', '.join(map(str, self._given(kind)))}: these statistics are of other real images")
            return identities.pop()
        return self.fingerprint

    def real_labels(self, c_dim: int) -> Tensor | None:
        """The real images' classes [N] or label vectors [N, c_dim], if they have any."""
        if self._data is None and "statistics" in self.options:
            raise InputError("statistics do not hold the real images' classes; pass --data or --labels uniform")
        if not self.labelled:
            return None
        labels = self.once("labels", lambda: torch.as_tensor(np.array(self.data.labels), device="cpu"))
        if labels.shape[1:] == (c_dim,):
            return labels.float()
        if labels.ndim != 1 or labels.min() < 0 or labels.max() >= c_dim:
            raise InputError(
                f"the real images' labels do not fit the network's {c_dim} classes; pass --labels uniform (labels=)"
            )
        return labels.long()

    def real_statistics(
        self,
        kind: str,
        recipe: Mapping[str, Any],
        shape: tuple[int, int, int],
        compute: Callable[[Iterator[Tensor]], Arrays],
        *,
        count: int | None = None,
        seed: int = 0,
        label: int | None = None,
        activation: int = 0,
    ) -> Arrays:
        """Arrays that sum up the real images: from this run's memory, the user's files, the cache, or else `compute`.

        Args:
            kind: a word for what the arrays are, such as "inception".
            recipe: as JSON, whatever else decides them, such as the network's identity.
            shape: the channels, height and width that the images are brought to: the `Subject`'s.
            compute: gets batches of uint8 [N, H, W, C] on the device, and runs without gradients or autocast.
            count: of a larger set, use this many, chosen at random by `seed`.
            label: of a set that has classes, use only this one.
            activation: as `Tally.activation`.
        """
        wanted = {"kind": kind, "data": self.real_identity(kind), "image_shape": shape, "count": count, "seed": seed}
        key = json.dumps(wanted | {"label": label} | dict(recipe), sort_keys=True)
        settings = json.loads(key)

        def from_images() -> Arrays:
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                indices = choose_images(self.data, count, seed, label)
                arrays = compute(self._real_batches(kind, shape, indices, activation))
            if self.data.fingerprint() != self.fingerprint:  # the cache would keep these under the old images' name
                raise InputError(f"{self.data.description} changed while it was being measured; measure again")
            return arrays

        if key not in self.statistics:
            given = self._given(kind)
            found = next((found for found in given.values() if _portable(found.settings) == _portable(settings)), None)
            if given and not found:
                raise InputError("; ".join(_mismatch(path, it.settings, settings) for path, it in given.items()))
            self.statistics[key] = found or cached(settings, from_images)
        return self.statistics[key].arrays

    def batches(
        self, images: ImageSet, indices: Sequence[int], shape: tuple[int, int, int], batch_size: int
    ) -> Iterator[Tensor]:
        """uint8 [N, H, W, C] on the device."""
        channels, height, width = shape
        if height != width or channels not in (1, 3):
            raise InputError(f"the generator's images are {list(shape)}; real ones can only match [1 or 3, size, size]")
        for batch in images.batches(batch_size, size=height, indices=indices, channels=channels):
            yield to_device(batch, self.device)

    def _real_batches(
        self, kind: str, shape: tuple[int, int, int], indices: list[int], activation: int
    ) -> Iterator[Tensor]:
        done = 0
        size = self.choose_batch_size(max(activation, 4 * shape[0] * shape[1] * shape[2]))
        with self.progress(f"real images ({kind})") as progress:
            progress(0, len(indices))
            for pixels in self.batches(self.data, indices, shape, size):
                yield pixels
                progress(done := done + len(pixels), len(indices))

    def _given(self, kind: str) -> dict[Path, Statistics]:
        files = self.once("statistics", self._load_given)
        of_kind = {path: found for path, found in files.items() if found.settings.get("kind") == kind}
        if files and not of_kind and self._data is None:
            raise InputError(
                f"{', '.join(map(str, files))}: no {kind} statistics here, and no --data (data=) to make any"
            )
        return of_kind

    def _load_given(self) -> dict[Path, Statistics]:
        given, files = self.options.get("statistics", ()), []
        for path in map(user_path, one_or_several(given)):
            # Hidden files are other programs' litter, or half-written.
            files += (sorted(path.glob("[!.]*.safetensors")) if path.is_dir() else None) or [path]
        return {path: Statistics.load(path) for path in files}


def shuffled(count: int, seed: int) -> np.ndarray:
    return np.random.RandomState(seed).permutation(count)


def choose_images(images: ImageSet, count: int | None, seed: int, label: int | None = None) -> list[int]:
    """The head of a seeded shuffle, in the set's order: the first few may all be of one class."""
    order, labels = shuffled(len(images), seed), images.labels
    if label is not None and labels is not None:
        order = order[(labels if labels.ndim == 1 else labels.argmax(1))[order] == label]
    if len(order) < 2:
        which = "" if label is None else f" of class {label}"
        raise InputError(f"{images.description}: a metric needs at least 2 images{which}, not {len(order)}")
    return np.sort(order[:count]).tolist()


def _portable(settings: Any) -> Any:
    """Without the hash of a model's config files, which saving the same model again can change."""
    if not isinstance(settings, Mapping):
        return settings
    return {name: _portable(value) for name, value in settings.items() if name != "config"}


def _mismatch(path: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    stored, wanted = _portable(stored), _portable(wanted)
    names = [name for name in {**wanted, **stored} if stored.get(name) != wanted.get(name)]
    found = ", ".join(f"{name} {stored.get(name)!r:.60}, not {wanted.get(name)!r:.60}" for name in names)
    return f"{path} was made with {found}"
