"""Tallying whatever a user has: images, a generator, ready masks or a saved tally."""

import dataclasses
import os
from typing import Any

import numpy as np
import torch

from stylegan_fast.data import ImageSet, open_images, refuse_overlap
from stylegan_fast.errors import InputError
from stylegan_fast.files import user_path
from stylegan_fast.metrics.bench import Bench, ProgressBars, choose_images, shuffled
from stylegan_fast.metrics.samples import choose_subject
from stylegan_fast.metrics.segmentation.comparison import Comparison, compare_tallies
from stylegan_fast.metrics.segmentation.fsd import (
    PAPER_SAMPLES,
    REAL_SEED,
    SampleAreas,
    SegmentationDistance,
    tally_images,
)
from stylegan_fast.metrics.segmentation.tally import SegmentationTally, is_tally_file, segmentation_statistics
from stylegan_fast.perception.classes import NO_CLASS, Classes, class_names, is_named
from stylegan_fast.perception.segmenters import PAPER_SIZE, Segmenter, SegmenterSource
from stylegan_fast.ranks import Ranks


class Tallier:
    """One way to tally, for the real side and any number of generated ones. The segmenter loads only if it is needed.

    Args:
        segmenter: a `Segmenter`, or its source; by default UPerNet.
        classes: their number, their names or a file of names. Ready masks need it.
        masks: the image sets hold class numbers, not pictures.
        unlabelled: the value that means no class, such as 0, or 255 in ready masks.
        samples: the most images of each side. A larger set is sampled at random.
        seed: decides the generated sample. The real one is always the same.
        size: the side at which images are segmented.
        labels: for a conditional generator, a class, or "uniform". By default, the mix of the real images.
        skip_unreadable: leave out the images or masks that cannot be read.
        progress: takes a stage's description and gives a context, as `progress_bar` does.
    """

    def __init__(
        self,
        segmenter: Segmenter | SegmenterSource | None = None,
        *,
        classes: Classes | None = None,
        masks: bool = False,
        unlabelled: int | None = None,
        samples: int = PAPER_SAMPLES,
        seed: int = 0,
        size: int = PAPER_SIZE,
        labels: str | int = "data",
        skip_unreadable: bool = False,
        device: torch.device | str | None = None,
        batch_size: int | None = None,
        progress: ProgressBars | None = None,
    ) -> None:
        if masks and segmenter is not None:
            raise InputError("ready masks need no segmenter; pass --masks (masks=) or --segmenter, not both")
        self.metric = SegmentationDistance(samples=samples, seed=seed, labels=labels)
        self.names = None if classes is None else class_names(classes)
        own = (
            segmenter
            if isinstance(segmenter, Segmenter)
            else Segmenter(segmenter, self.names, size=size, device=device)
        )
        self.segmenter, self.masks, self.unlabelled = own, masks, unlabelled
        # Segmenting masks as if they were pictures would take hours, and give a number.
        self._masks_forgotten = not masks and segmenter is None and bool(self.names) and not is_named(self.names)
        self._skip_unreadable, self._batch_size, self._bars = skip_unreadable, batch_size, progress
        self.progress = self._bench(None).progress
        self._real_images: ImageSet | None = None

    def open(self, source: Any) -> Any:
        """A tally, an image set or a generator. A wrong path is found here, before any segmenting."""
        if isinstance(source, str | os.PathLike) and is_tally_file(path := user_path(source)):
            return SegmentationTally.load(path)
        if isinstance(source, SegmentationTally):
            return source
        if callable(source):
            if self.masks:
                raise InputError("a network makes pictures, not masks; drop --masks (masks=) and name a segmenter")
            return source
        if self.masks and self.names is None:
            raise InputError("ready masks need --classes (classes=): their number, or a file of their names")
        if self._masks_forgotten:
            raise InputError("a number of classes is for ready masks; add --masks (masks=), or name a segmenter")
        return open_images(source, skip_unreadable=self._skip_unreadable, as_masks=self.masks)

    def real(self, source: Any) -> SegmentationTally:
        """Row i is of the image numbered `real_indices(...)[i]`."""
        opened = self.open(source)
        if callable(opened):
            raise InputError("the real side takes images, masks or a tally, not a generator")
        self._real_images = opened if isinstance(opened, ImageSet) else None
        return self._tally(opened, REAL_SEED, self.metric.label)

    def real_indices(self, images: ImageSet) -> list[int]:
        return choose_images(images, self.metric.samples, REAL_SEED, self.metric.label)

    def generated(self, source: Any) -> SegmentationTally:
        refuse_overlap(self._real_images, opened := self.open(source))
        return self._tally(opened, self.metric.seed)

    def _tally(self, opened: Any, seed: int, label: int | None = None) -> SegmentationTally:
        if isinstance(opened, SegmentationTally):
            rows = np.sort(shuffled(len(opened), seed)[: self.metric.samples])
            return self._named(dataclasses.replace(opened, areas=opened.areas[rows]))
        if not isinstance(opened, ImageSet):
            return self._named(self._of_generator(opened))
        if self.masks:
            return self._of_masks(opened, choose_images(opened, self.metric.samples, seed, label))
        return self._named(tally_images(self._bench(opened), self.segmenter, self.metric.samples, seed, label))

    @torch.no_grad()
    def _of_generator(self, G: Any) -> SegmentationTally:
        bench, count = self._bench(self._real_images), self.metric.samples
        subject, areas = choose_subject(G, self.metric, bench), SampleAreas(self.segmenter, count)
        with bench.progress("segmenting generated images") as progress:
            progress(0, count)
            for samples in subject.samples(
                self.metric, range(count), subject.batch_size(bench, areas.activation), False
            ):
                areas.add(samples)
                progress(samples.first + len(samples.pixels), count)
        return areas.tally(Ranks())

    def _of_masks(self, masks: ImageSet, indices: list[int]) -> SegmentationTally:
        assert self.names is not None
        count, void = len(self.names), self.unlabelled
        extra = void is not None and not 0 <= void < count  # such pixels get a class after the last
        areas = np.zeros((len(indices), count + extra))
        with self.progress(f"tallying {masks.description}") as progress:
            for row, mask in enumerate(masks.masks(indices)):
                labelled = mask[mask != void] if extra else mask.ravel()
                share = labelled.size / mask.size
                try:
                    if labelled.size:
                        areas[row, :count] = (
                            share * segmentation_statistics(labelled[None, None], count)[0].cpu().numpy()
                        )
                except InputError as error:
                    hint = "check --classes, or pass --unlabelled (unlabelled=) for a value that means no class"
                    if count <= 2 and np.isin(mask, (0, 255)).all():
                        hint = "if white is the foreground, pass --classes 256 (classes=), or save it as 1"
                    raise InputError(f"{masks.name(indices[row])}: {error}; {hint}") from None
                areas[row, count:] = 100 * (1 - share)
                progress(row + 1, len(indices))
        return SegmentationTally(areas, (*self.names, NO_CLASS)) if extra else self._named(SegmentationTally(areas))

    def _named(self, tally: SegmentationTally) -> SegmentationTally:
        """With the user's names, where they gave more than a number."""
        names = list(tally.names)
        count = len(self.names or names)
        has_extra = len(names) == count + 1 and names[-1] == NO_CLASS
        if count + has_extra != len(names):
            raise InputError(f"a tally has {len(names)} classes, but {count} were given")
        if is_named(self.names):
            names[:count] = self.names or ()
        if self.unlabelled is not None and 0 <= self.unlabelled < count:
            names[self.unlabelled] = NO_CLASS
        elif self.unlabelled is not None and names[-1] != NO_CLASS:
            raise InputError(f"unlabelled is {self.unlabelled}, but the classes are 0 to {count - 1}")
        return dataclasses.replace(tally, names=names)

    def _bench(self, images: ImageSet | None) -> Bench:
        return Bench(images, self.segmenter.device, "auto", self._batch_size, self._bars, {})


def compare_segmentations(real: Any, generated: Any, segmenter: Any = None, **options: Any) -> Comparison:
    """FSD, its noise floor, and the classes that `generated` drops.

    Each side is images as `open_images` takes them, a `SegmentationTally` or its file; `generated` may also be any
    generator. `options` are those of `Tallier`.
    """
    if isinstance(generated, torch.nn.Module):
        options.setdefault("device", next((parameter.device for parameter in generated.parameters()), None))
    tallier = Tallier(segmenter, **options)
    real, generated = tallier.open(real), tallier.open(generated)
    return compare_tallies(tallier.real(real), tallier.generated(generated))
