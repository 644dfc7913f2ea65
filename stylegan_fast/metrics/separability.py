"""Linear separability: how much a hyperplane in Z or W leaves unknown about the attributes of a latent's image."""

import dataclasses
import numbers
import os
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from stylegan_fast.errors import InputError, require_choice
from stylegan_fast.metrics.bench import Bench
from stylegan_fast.metrics.hyperplanes import (
    conditional_entropy,
    fit_hyperplanes,
    is_two_sided,
    most_confident,
    require_svm,
)
from stylegan_fast.metrics.metric import PassMetric, Result, Tally
from stylegan_fast.metrics.samples import Samples, Subject
from stylegan_fast.perception.classifiers import Classifiers
from stylegan_fast.ranks import Ranks
from stylegan_fast.strict import strict_float32

MAX_LATENT_BYTES = 16 * 2**30
WORST_ENTROPY = 1.0  # bits: a coin toss


@dataclasses.dataclass(frozen=True)
class Separability(PassMetric):
    """A protocol. The defaults are those of the original's `ls`. The score is 1 at best."""

    name: str = "ls"
    samples: int = 200_000
    space: str = "w"
    keep: float = 0.5  # the share of samples that each SVM sees: its classifier's most confident

    options = ("classifiers",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("space", self.space, ("z", "w"))
        if not (isinstance(self.keep, numbers.Real) and 0 < float(self.keep) <= 1):
            raise InputError(f"keep is {self.keep!r}; expected a share of the samples, above 0 and at most 1")
        vars(self).update(keep=float(self.keep))

    @property
    def tally_key(self) -> Hashable:
        return Separability

    def settings(self, bench: Bench) -> dict[str, Any]:
        require_svm()
        return super().settings(bench) | {"classifiers": _classifiers(bench).identity}

    def start(self, bench: Bench, subject: Subject) -> Tally:
        if not subject.z_dim:
            raise InputError("separability needs a generator's latents, so it cannot measure a set of images")
        if (needed := 4 * self.samples * (subject.z_dim + subject.w_dim)) > MAX_LATENT_BYTES:
            raise InputError(
                f"the latents of {self.samples:,} samples take {needed / 2**30:,.0f} GiB, and separability's limit is "
                f"{MAX_LATENT_BYTES // 2**30} GiB; use fewer samples"
            )
        return LatentTally(_classifiers(bench), bench, self.samples, subject)


def _classifiers(bench: Bench) -> Classifiers:
    sources = bench.options.get("classifiers", "celebahq")
    return bench.once("classifiers", lambda: Classifiers(sources, bench.device, bench.precision))


class LatentTally(Tally):
    """Every sample's z, w and logits, on the host. A rank leaves the others' rows zero, so that adding joins them."""

    wants_floats = True

    def __init__(self, classifiers: Classifiers, bench: Bench, count: int, subject: Subject) -> None:
        self.classifiers, self.bench = classifiers, bench
        self.activation = max(member.activation for member in classifiers.members.values())
        widths = {"z": subject.z_dim, "w": subject.w_dim, "logits": len(classifiers.members)}
        self.rows = {name: np.zeros((count, width), np.float32) for name, width in widths.items()}
        self.joined: set[str] = set()

    def add(self, samples: Samples) -> None:
        assert samples.images is not None
        assert samples.z is not None
        assert samples.w is not None
        with strict_float32(self.bench.device):
            logits = self.classifiers(samples.images).cpu()
        if len(faults := (~logits.isfinite()).nonzero()):
            row, column = faults[0].tolist()
            name = list(self.classifiers.members)[column]
            raise InputError(f"classifier {name!r} gave {logits[row, column]} for sample {samples.first + row}")
        for name, values in (("z", samples.z), ("w", samples.w), ("logits", logits)):
            self.rows[name][samples.first : samples.first + len(values)] = values.cpu().numpy()

    def finish(self, metric: Separability, ranks: Ranks) -> Result:
        latents, members = self._whole(metric.space, ranks), self.classifiers.members
        logits = {
            name: column - np.median(column) if member.relative else column
            for (name, member), column in zip(members.items(), self._whole("logits", ranks).T, strict=True)
        }
        chosen = {name: most_confident(column, metric.keep) for name, column in logits.items() if is_two_sided(column)}
        if not chosen:
            raise InputError(
                "no classifier put samples on both sides, so there is nothing to separate: the images may be all alike "
                "or not of the classifiers' kind, or a function may return probabilities instead of logits"
            )
        fits = self._fit(metric.name, latents, [(logits[name], kept) for name, (kept, _) in chosen.items()], ranks)

        attributes: dict[str, dict[str, Any]] = {
            name: {"entropy": WORST_ENTROPY, "share": float((column >= 0).mean()), "fit": "none"}
            for name, column in logits.items()
        }
        for (name, (kept, by_side)), (*cells, converged) in zip(chosen.items(), fits, strict=True):
            attributes[name].update(
                entropy=conditional_entropy(np.reshape(cells, (2, 2))),
                accuracy=(cells[0] + cells[3]) / len(kept),
                fit="by side" if by_side else "plain",
                converged=bool(converged),
            )
        _warn_of_doubts(metric, attributes, min(len(kept) for kept, _ in chosen.values()), latents.shape[1])
        bits = sum(found["entropy"] for found in attributes.values())
        as_original = sum(found["entropy"] for found in attributes.values() if found["fit"] == "plain")
        details = {"bits": bits, "score_as_original": 2**as_original, "attributes": attributes}
        return Result(metric.name, 2**bits, None, {}, details=details)

    def _whole(self, name: str, ranks: Ranks) -> np.ndarray:
        if name not in self.joined:
            ranks.add_up(torch.from_numpy(self.rows[name]))
            self.joined.add(name)
        return self.rows[name]

    def _fit(self, name: str, latents: np.ndarray, tasks: list[Any], ranks: Ranks) -> list[list[int]]:
        """For each task its table's four cells, and whether it converged. The ranks share the tasks."""
        outcomes, own = torch.zeros(len(tasks), 5, dtype=torch.int64, device="cpu"), tasks[ranks.rank :: ranks.size]
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", ranks.size))
        with self.bench.progress(f"{name} (SVMs)") as progress:
            progress(0, len(own))
            for done, fit in enumerate(fit_hyperplanes(latents, own, neighbours)):
                outcomes[ranks.rank + done * ranks.size] = torch.from_numpy(np.append(fit.table, fit.converged))
                progress(done + 1, len(own))
        return ranks.add_up(outcomes).tolist()


def _warn_of_doubts(metric: Separability, attributes: dict[str, dict[str, Any]], kept: int, width: int) -> None:
    if unfitted := [name for name, found in attributes.items() if found["fit"] == "none"]:
        warnings.warn(
            f"stylegan-fast: every sample has the same label for {', '.join(unfitted)}, so {metric.name} counts "
            f"{WORST_ENTROPY:g} bit, the most possible, for each",
            stacklevel=2,
        )
    if kept < 10 * width:
        warnings.warn(
            f"stylegan-fast: {metric.name} fits {kept} samples in {width} dimensions, so few that its score is too "
            "good; compare it only with scores of as many samples and dimensions",
            stacklevel=2,
        )


PRESETS = (Separability("ls_z", space="z"), Separability("ls_w", space="w"))
