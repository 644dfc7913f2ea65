"""The Fréchet segmentation distance as a metric, for `evaluate`, `metrics` and `sweep`."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
import torch

from stylegan_fast.errors import InputError
from stylegan_fast.metrics.bench import Bench, choose_images
from stylegan_fast.metrics.frechet import float64_home
from stylegan_fast.metrics.metric import PassMetric, Result, Tally, require_samples
from stylegan_fast.metrics.samples import Samples, Subject
from stylegan_fast.metrics.segmentation.comparison import compare_tallies
from stylegan_fast.metrics.segmentation.tally import SegmentationTally, segmentation_statistics
from stylegan_fast.perception.segmenters import Segmenter, as_segmenter
from stylegan_fast.ranks import Ranks

KIND = "segmentation"
PAPER_SAMPLES, MAX_SAMPLES = 10_000, 10**6
REAL_SEED = 2**32 - 1  # no seed that anyone types: a set against itself is then the paper's sensitivity test


@dataclasses.dataclass(frozen=True)
class SegmentationDistance(PassMetric):
    """A result's `details` are `Comparison.to_dict()`, which `plot_comparisons` draws."""

    name: str = "fsd"
    samples: int = PAPER_SAMPLES
    real_samples: int | str | None = None  # or "all"; by default, as many as `samples`

    options: ClassVar[tuple[str, ...]] = ("segmenter",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_samples("samples", self.samples, most=MAX_SAMPLES)
        if self.real_samples not in (None, "all"):
            vars(self).update(real_samples=require_samples("real_samples", self.real_samples, most=MAX_SAMPLES))

    def settings(self, bench: Bench) -> dict[str, Any]:
        data = bench.real_identity(KIND)  # first, as a segmenter may take a while to fetch
        return super().settings(bench) | {"data": data, "segmenter": _segmenter(bench).identity}

    def start(self, bench: Bench, subject: Subject) -> Tally:
        segmenter = _segmenter(bench)
        count = None if isinstance(self.real_samples, str) else self.real_samples or self.samples
        real = tally_images(bench, segmenter, count, REAL_SEED, self.label)
        return _Distance(real, segmenter, subject.count(self))


class SampleAreas:
    """The areas of a subject's samples, which stay on the device until the end."""

    def __init__(self, segmenter: Segmenter, count: int) -> None:
        self.segmenter = segmenter
        self.activation = 16 * segmenter.size**2  # its network takes a few images at a time, whatever the batch
        home = float64_home(segmenter.device)
        self._areas = torch.zeros(count, len(segmenter.names), dtype=torch.float64, device=home)

    def add(self, samples: Samples) -> None:
        masks = self.segmenter(samples.pixels)
        try:
            areas = segmentation_statistics(masks, len(self.segmenter.names))
        except InputError as error:
            raise InputError(f"segmenter {self.segmenter.identity['name']}: {error}") from None
        self._areas[samples.first : samples.first + len(areas)] = areas

    def tally(self, ranks: Ranks) -> SegmentationTally:
        """Of all the ranks' samples. Call it once."""
        return SegmentationTally(ranks.add_up(self._areas.cpu()).numpy(), self.segmenter.names, self.segmenter.identity)


class _Distance(SampleAreas, Tally):
    def __init__(self, real: SegmentationTally, segmenter: Segmenter, count: int) -> None:
        super().__init__(segmenter, count)
        self.real = real

    def finish(self, metric: SegmentationDistance, ranks: Ranks) -> Result:
        found = compare_tallies(self.real, self.tally(ranks))
        return Result(metric.name, found.fsd, found.standard_error, {}, details=found.to_dict())


def tally_images(
    bench: Bench, segmenter: Segmenter, count: int | None, seed: int, label: int | None
) -> SegmentationTally:
    """Of the bench's images that `choose_images` gives."""

    def compute(_: object = None) -> dict[str, np.ndarray]:
        # At their own size, as generated ones come, so that one filter resizes both.
        images, side, done = bench.data, bench.data.size, 0
        indices = choose_images(images, count, seed, label)
        areas = SampleAreas(segmenter, require_samples("real_samples", len(indices), most=MAX_SAMPLES))
        with bench.progress(f"segmenting {images.description}") as progress:
            progress(0, len(indices))
            for pixels in bench.batches(images, indices, (3, side, side), bench.batch_size or segmenter.batch_size):
                areas.add(Samples(done, pixels))
                progress(done := done + len(pixels), len(indices))
        return {"areas": areas.tally(Ranks()).areas}

    if callable(segmenter.source):  # no fingerprint shows all that a function reads, so the disk never holds its work
        arrays = bench.once((KIND, segmenter, count, seed, label), compute)
    else:
        recipe, shape = {"segmenter": segmenter.identity}, (3, segmenter.size, segmenter.size)
        arrays = bench.real_statistics(KIND, recipe, shape, compute, count=count, seed=seed, label=label)
    return SegmentationTally(arrays["areas"], segmenter.names, segmenter.identity)


def _segmenter(bench: Bench) -> Segmenter:
    return bench.once("segmenter", lambda: as_segmenter(bench.options.get("segmenter"), bench.device))
