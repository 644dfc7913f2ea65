"""Comparing the tally of generated images with that of real ones."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stylegan_fast.errors import InputError
from stylegan_fast.metrics.frechet import Gaussian, frechet
from stylegan_fast.metrics.metric import significant
from stylegan_fast.metrics.segmentation.intervals import change_intervals
from stylegan_fast.metrics.segmentation.tally import SegmentationTally
from stylegan_fast.perception.classes import NO_CLASS, class_names

RESAMPLES = 16


class ClassChange(NamedTuple):
    """A class's mean areas, in percent, and its change: (generated - real) / real."""

    number: int
    name: str
    real: float
    generated: float
    change: float
    low: float  # the change's interval
    high: float
    noise: float  # the root mean square of the change between two real samples of these sizes


@dataclasses.dataclass(frozen=True)
class Comparison:
    fsd: float
    mean_term: float
    cov_term: float
    standard_error: float  # how `fsd` varies with the generated sample
    noise_floor: float  # the mean FSD between two real samples of these sizes
    real_images: int
    generated_images: int
    classes: Sequence[ClassChange]  # those that the real images have, the largest first

    def __float__(self) -> float:
        return self.fsd

    @property
    def dropped(self) -> list[ClassChange]:
        """The classes that surely shrank, ranked by the share that is lost at the least."""
        return sorted((change for change in self.classes if change.high < 0), key=lambda change: change.high)

    def summary(self, most: int = 30) -> str:
        """FSD, and a table of the first dropped classes."""
        dropped, error, floor = self.dropped, significant(self.standard_error, 2), significant(self.noise_floor, 3)
        lines = [
            f"FSD {self.fsd:.6g} +/- {error} (means {self.mean_term:.6g}, covariances {self.cov_term:.6g})",
            f"Noise floor {floor}, for {self.real_images} images against {self.generated_images}",
            f"{len(dropped)} of {len(self.classes)} classes are dropped",
        ]
        if dropped:
            lines.append(f"{'class':<24}{'real %':>9}{'generated %':>13}{'change':>8}   95% interval")
        lines += (
            f"{it.name:<24.24}{it.real:>9.3f}{it.generated:>13.3f}{it.change:>+8.0%}   {it.low:+.0%} to {it.high:+.0%}"
            for it in dropped[:most]
        )
        return "\n  ".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. `dropped` lists class numbers."""
        classes = [change._asdict() for change in self.classes]
        return vars(self) | {"classes": classes, "dropped": [change.number for change in self.dropped]}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Comparison":
        fields = {field.name: stored[field.name] for field in dataclasses.fields(Comparison)}
        fields["classes"] = [ClassChange(**change) for change in stored["classes"]]
        return Comparison(**fields)


def compare_tallies(real: SegmentationTally | Any, generated: SegmentationTally | Any) -> Comparison:
    """FSD and each class's change. Either side is a `SegmentationTally`, or what `segmentation_statistics` returns."""
    real, generated = (
        side if isinstance(side, SegmentationTally) else SegmentationTally(side) for side in (real, generated)
    )
    names = _shared_names(real, generated)
    if min(len(real), len(generated)) < 2:
        raise InputError(f"FSD needs 2 images a side; there are {len(real)} real and {len(generated)} generated")
    seen = np.flatnonzero(real.areas.any(0) | generated.areas.any(0))  # the rest add nothing, and are often most
    a, b = real.areas[:, seen], generated.areas[:, seen]
    fitted = Gaussian.fit(a)
    found = frechet(fitted, Gaussian.fit(b))

    random = np.random.default_rng(0)

    def resampled(areas: np.ndarray, count: int) -> Gaussian:
        return Gaussian.fit(random.choice(areas, count))

    # Drawn with replacement, two samples are independent. The paper's two shuffles overlap unless the set is huge.
    floors = [frechet(resampled(a, len(a)), resampled(a, len(b))).value for _ in range(RESAMPLES)]
    again = [frechet(fitted, resampled(b, len(b))).value for _ in range(RESAMPLES)]
    summary = found.value, found.mean_term, found.cov_term, float(np.std(again, ddof=1)), float(np.mean(floors))
    return Comparison(*summary, len(a), len(b), _changes(real.areas, generated.areas, names))


def _changes(real: np.ndarray, generated: np.ndarray, names: Sequence[str]) -> list[ClassChange]:
    means = real.mean(0)
    shown = [
        number for number in np.argsort(-means, kind="stable").tolist() if means[number] and names[number] != NO_CLASS
    ]
    real, generated, means = real[:, shown], generated[:, shown], means[shown]
    noise = real.std(0, ddof=1) * (1 / len(real) + 1 / len(generated)) ** 0.5 / means
    columns = means, generated.mean(0), generated.mean(0) / means - 1, *change_intervals(real, generated), noise
    rows = np.stack(columns, 1).tolist()
    return [ClassChange(number, names[number], *row) for number, row in zip(shown, rows, strict=True)]


def _shared_names(real: SegmentationTally, generated: SegmentationTally) -> Sequence[str]:
    """Tallies of different segmenters would give a number that means nothing."""
    if len(real.names) != len(generated.names):
        raise InputError(f"the real tally has {len(real.names)} classes, and the generated one {len(generated.names)}")
    if real.segmenter and generated.segmenter:
        for key in ("fingerprint", "size"):
            if (ours := real.segmenter.get(key)) != (theirs := generated.segmenter.get(key)):
                raise InputError(
                    f"the tallies were segmented differently: the real one by {real.segmenter.get('name')} ({key} "
                    f"{ours}), the generated one by {generated.segmenter.get('name')} ({key} {theirs})"
                )
    names = []
    for ours, theirs, number in zip(real.names, generated.names, class_names(len(real.names)), strict=True):
        if ours != theirs and number not in (ours, theirs):
            raise InputError(f"class {number} is {ours!r} in the real tally, but {theirs!r} in the generated one")
        names.append(theirs if ours == number else ours)
    return names
