"""What a generator leaves out: real images that are rich in the classes it drops, beside its best try at each."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from stylegan_fast.batching import one_or_several
from stylegan_fast.data import ImageSet, skipped_counts
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.inversion.inverter import Inverter
from stylegan_fast.inversion.results import inversions
from stylegan_fast.metrics.segmentation import Comparison, Tallier, compare_tallies, segmentation_statistics
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.perception.classes import NO_CLASS, find_class

MAX_CLASSES, MAX_EXAMPLES = 16, 256
_INVERTING = ("method", "steps", "encoder", "cut", "perceptual_weight", "lpips")


class Example(NamedTuple):
    """Each array has the real image first, and then its reconstruction."""

    name: str
    number: int  # of the class that it was chosen for
    images: np.ndarray  # uint8 [2, H, W, C], at the generator's resolution
    masks: np.ndarray  # int16 [2, size, size]
    areas: np.ndarray  # [2, classes], in percent
    kept: np.ndarray  # [classes]: the area that has the same class in both
    pixel_error: float


class ClassLoss(NamedTuple):
    """A class's mean area over the examples, in percent."""

    number: int
    name: str
    real: float
    reconstructed: float
    lost: float  # the share of its real pixels that the reconstructions give to other classes


@dataclasses.dataclass(frozen=True)
class Missing:
    comparison: Comparison  # of the whole sets
    names: Sequence[str]
    examples: Sequence[Example]  # none if no class is dropped
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)  # as `skipped_counts` gives them

    @property
    def losses(self) -> list[ClassLoss]:
        """Every class in the examples: those they were chosen for, and then the largest."""
        if not self.examples:
            return []
        real, reconstructed = np.mean([example.areas for example in self.examples], 0).tolist()
        kept = np.mean([example.kept for example in self.examples], 0).tolist()
        order = [example.number for example in self.examples] + np.argsort(real)[::-1].tolist()
        return [
            ClassLoss(number, self.names[number], real[number], reconstructed[number], 1 - kept[number] / real[number])
            for number in dict.fromkeys(order)
            if real[number] and self.names[number] != NO_CLASS
        ]

    def summary(self, most: int = 30) -> str:
        if not self.examples:
            return "There is nothing to show; to look at a class anyway, name it with --only (only=)"
        lines = [f"In {len(self.examples)} real images and their reconstructions"]
        lines.append(f"{'class':<24}{'real %':>9}{'reconstructed %':>17}{'lost':>7}")
        lines += (
            f"{it.name:<24.24}{it.real:>9.3f}{it.reconstructed:>17.3f}{it.lost:>7.0%}" for it in self.losses[:most]
        )
        seen = {loss.number for loss in self.losses}
        for number in dict.fromkeys(example.number for example in self.examples if example.number not in seen):
            lines.append(f"{self.names[number]}: not found even in the real images at the generator's size and colours")
        return "\n  ".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """All but the pictures, ready for JSON."""
        examples = [
            {"image": it.name, "class": it.number, "pixel_error": it.pixel_error}
            | dict(zip(("real", "reconstructed"), it.areas[:, it.number].tolist(), strict=True))
            for it in self.examples
        ]
        losses = [loss._asdict() for loss in self.losses]
        return {"losses": losses, "examples": examples, "statistics": self.comparison.to_dict(), **self.skipped}


def find_missing(
    G: Generator,
    real: Any,
    segmenter: Any = None,
    *,
    generated: Any = None,
    only: str | int | Sequence[str | int] | None = None,
    top: int = 3,
    examples: int = 4,
    **options: Any,
) -> Missing:
    """Ranks the dropped classes, inverts the real images that are richest in them, and segments the results.

    Args:
        real: images, as `open_images` takes them.
        segmenter: a `Segmenter`, or its source; by default UPerNet.
        generated: the generator's tally or images, if they exist already.
        only: names or numbers of classes to look at, instead of the `top` dropped ones.
        examples: how many images to invert for each class.
        options: those of `Tallier`, such as `samples`, and of `Inverter`: `steps`, `encoder`, `cut`, `lpips`,
            `perceptual_weight`, and `method`, which is "layerwise" because the freer ones can paint in what is missing.
    """
    require_generator(G)
    only = None if only is None else one_or_several(only)
    count = len(only) if only else require_count("top", top, 1, MAX_CLASSES)
    examples = require_count("examples", examples)
    if count > MAX_CLASSES or count * examples > MAX_EXAMPLES:
        raise InputError(
            f"{examples} images for each of {count} classes were asked for; a report takes 1 to {MAX_CLASSES} classes, "
            f"and 1 to {MAX_EXAMPLES} images in all"
        )
    options = {"method": "layerwise", "device": G.device, **options}
    inverting = {name: options.pop(name) for name in _INVERTING if name in options}
    tallier = Tallier(segmenter, **options)
    images, generated = tallier.open(real), tallier.open(G if generated is None else generated)
    if not isinstance(images, ImageSet) or tallier.masks:
        raise InputError("the real images themselves are needed, since some will be inverted")
    # Whatever can be mistyped is checked before the long work.
    wanted = list(dict.fromkeys(find_class(tallier.segmenter.names, name) for name in only or ()))
    inverter = Inverter(G, **inverting, batch_size=options.get("batch_size"))

    tally = tallier.real(images)
    comparison = compare_tallies(tally, tallier.generated(generated))
    if absent := [tally.names[number] for number in wanted if not tally.areas[:, number].any()]:
        raise InputError(f"none of the {len(tally)} real images has class {absent[0]!r}")
    rows = _richest(tally.areas, wanted or [change.number for change in comparison.dropped[:count]], examples)
    indices = tallier.real_indices(images)
    found: list[Example] = []
    with tallier.progress("inverting") as progress:
        for batch in inversions(inverter, images, [indices[row] for row in rows], progress) if rows else ():
            for name, *pair, error in zip(batch.names, batch.targets, batch.images, batch.pixel_errors, strict=True):
                found.append(_example(tallier, name, list(rows.values())[len(found)], torch.stack(pair), float(error)))
    return Missing(comparison, tally.names, found, skipped_counts(real=images, generated=generated))


def _richest(areas: np.ndarray, classes: Sequence[int], count: int) -> dict[int, int]:
    """The class that each chosen row stands for. Classes choose in turns, so that a rare one keeps its few images."""
    queues = {number: iter(np.argsort(-areas[:, number], kind="stable").tolist()) for number in classes}
    taken: dict[int, int] = {}
    for number in list(classes) * count:
        row = next((row for row in queues[number] if row not in taken), None)
        if row is not None and areas[row, number]:
            taken[row] = number
    return dict(sorted(taken.items(), key=lambda item: classes.index(item[1])))


def _example(tallier: Tallier, name: str, number: int, pair: torch.Tensor, pixel_error: float) -> Example:
    """The real image is segmented again, at the generator's resolution, so that blur alone loses nothing."""
    masks, count = tallier.segmenter(pair), len(tallier.segmenter.names)
    areas = segmentation_statistics(masks, count).cpu().numpy()
    kept = 100 * masks[0][masks[0] == masks[1]].bincount(minlength=count).cpu().numpy() / masks[0].numel()
    return Example(name, number, pair.numpy(), masks.short().cpu().numpy(), areas, kept, pixel_error)
