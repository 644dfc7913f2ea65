"""Perceptual path length: how far an image moves, to VGG's eye, for a small step of its latent."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import InputError, require_choice, require_count
from stylegan_fast.latents import check_seed, one_hot_labels
from stylegan_fast.metrics.bench import Bench
from stylegan_fast.metrics.conventions import described_options
from stylegan_fast.metrics.differences import NOISE_GROUP, choose_differences
from stylegan_fast.metrics.metric import Job, Result, own_settings, require_samples
from stylegan_fast.metrics.pairs import BLOCK, Pairs, seeded_pairs
from stylegan_fast.metrics.trimming import PERCENTILES, trimmed_mean
from stylegan_fast.models.arguments import as_tensor
from stylegan_fast.models.noise import check_noise_mode, choose_noise
from stylegan_fast.perception.default_lpips import default_lpips, lpips_identity
from stylegan_fast.perception.lpips import LPIPS, MIN_SIZE

VGG_SIZE = 256  # larger images are averaged down towards this
EPSILONS = (1e-8, 1.0)  # below this, float64 cannot tell t + epsilon from t well enough

_CHOICES = {
    "space": ("z", "w"),
    "sampling": ("full", "end"),
    "crop": (False, True),
    "resize_by": ("crop", "image"),
    "labels": ("zero", "uniform"),
}


@dataclasses.dataclass(frozen=True)
class PathLength:
    """A protocol. The defaults are those of the original's `ppl_wend`."""

    name: str = "ppl"
    space: str = "w"  # a straight line in "w", or a great circle in "z"
    sampling: str = "end"  # the step is at the path's start, or, for "full", anywhere along it
    crop: bool = True  # to the face: rows 3/8 to 7/8 and columns 2/8 to 6/8
    resize_by: str = "crop"  # images shrink by the factor that brings this, or the whole "image", to 256 px
    labels: str | int = "zero"  # for a conditional model: all zeros, a "uniform" class for each pair, or one class
    epsilon: float = 1e-4
    noise_mode: str = "random"
    samples: int = 100_000
    seed: int = 0

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["samples"] = require_samples("samples", self.samples)
        if not (isinstance(self.epsilon, numbers.Real) and EPSILONS[0] <= self.epsilon <= EPSILONS[1]):
            raise InputError(f"epsilon is {self.epsilon!r}; expected {EPSILONS[0]:g} to {EPSILONS[1]:g}")
        for name, choices in _CHOICES.items():
            if name == "labels" and isinstance(self.labels, numbers.Integral):
                fields[name] = int(self.labels)
            else:
                require_choice(name, fields[name], choices)
        check_noise_mode(self.noise_mode)
        # NumPy's scalars would not go into JSON.
        fields.update(seed=check_seed(self.seed), epsilon=float(self.epsilon), crop=bool(self.crop))

    def settings(self, bench: Bench) -> dict[str, Any]:
        """As `PassMetric.settings`."""
        given = bench.options.get
        lpips = given("lpips") or default_lpips(given("vgg"), bench.device, torch.float32, bench.precision)
        return own_settings(self) | {"lpips": lpips_identity(lpips)}

    def measure(
        self,
        G: Any,
        job: Job,
        *,
        lpips: LPIPS | None = None,
        vgg: Source | None = None,
        z_dim: int | None = None,
        synthesis_options: Mapping[str, Any] | None = None,
    ) -> Result:
        """`vgg` is the default LPIPS's file, and `z_dim` is for a generator that does not show its own.

        The other options are those of `path_lengths`.
        """
        ruler = _Ruler(self, G, lpips, z_dim, resolve_device(), synthesis_options, vgg)
        source, (rank, size, _) = ruler.source, job.ranks
        groups = math.ceil(self.samples / NOISE_GROUP)
        share = range(self.samples)[groups * rank // size * NOISE_GROUP : groups * (rank + 1) // size * NOISE_GROUP]
        blocks = map(self._shaped, seeded_pairs(self.seed, share, source.z_dim, source.c_dim))
        lengths = torch.zeros(self.samples, dtype=torch.float64, device="cpu")
        job.progress(0, len(share))
        ruler.fill(
            lengths[share.start : share.stop], blocks, job.batch_size, lambda done: job.progress(done, len(share))
        )
        values = _require_finite(job.ranks.add_up(lengths)).numpy()  # only now, so that all ranks fail together
        settings = own_settings(self) | ruler.settings
        return Result(self.name, *trimmed_mean(values), settings | {"percentiles": list(PERCENTILES)}, values=values)

    def _shaped(self, pairs: Pairs) -> Pairs:
        if isinstance(self.labels, int):
            pairs = pairs._replace(c=one_hot_labels(self.labels, pairs.c.shape[1], len(pairs.c)))  # type: ignore[arg-type]
        return pairs._replace(t=pairs.t * (self.sampling == "full"), c=pairs.c * (self.labels != "zero"))


def _presets() -> Iterable[PathLength]:
    ada: dict[str, Any] = {"resize_by": "image", "labels": "uniform", "samples": 50_000}
    for suffix, changes in (("", {}), ("_ada", ada)):
        for sampling in ("full", "end"):
            yield from (PathLength(f"ppl_{space}{sampling}{suffix}", space, sampling, **changes) for space in "zw")
    yield PathLength("ppl2_wend", crop=False, **ada)


PRESETS = tuple(_presets())


def path_lengths(
    G: Any,
    start: Any,
    end: Any,
    t: Any,
    space: str = "w",
    epsilon: float = 1e-4,
    crop: bool = False,
    noise_mode: str = "random",
    *,
    c: Any = None,
    noise_seeds: Any = None,
    resize_by: str = "crop",
    batch_size: int | None = None,
    lpips: LPIPS | None = None,
    synthesis_options: Mapping[str, Any] | None = None,
) -> Tensor:
    """For each path, the LPIPS distance between its images at `t` and `t + epsilon`, over epsilon squared.

    Args:
        G: one of our generators, or any other in PyTorch.
        start, end: latents z [N, z_dim].
        t: [N], or one number: 0 is `start` and 1 is `end`.
        space: "w" maps the ends and joins them by a line; "z" follows the great circle, then maps.
        crop: keep only the face: rows 3/8 to 7/8 and columns 2/8 to 6/8.
        noise_mode: "random", "const" or "none". The two images of a pair always get the same noise.
        c: labels [N, c_dim] for a conditional model; by default zeros, as in the original.
        noise_seeds: an integer for each pair; by default drawn from PyTorch's generator.
        resize_by: images shrink by the whole factor that brings the "crop", or the uncut "image", to 256 px.
        lpips: the distance network, on the generator's device; by default `LPIPS()` at the generator's precision.
        synthesis_options: further keywords for the generator's synthesis.

    Returns:
        [N] on the generator's device: float32, or float64 for a float64 model. It has no gradient.
    """
    protocol = PathLength(space=space, crop=crop, resize_by=resize_by, epsilon=epsilon, noise_mode=noise_mode)
    if batch_size is not None:
        batch_size = require_count("the batch size", batch_size)
    start, end, t = map(_as_tensor, (start, end, t))
    if start.ndim != 2 or start.shape != end.shape:
        raise InputError(f"start and end have shapes {list(start.shape)} and {list(end.shape)}; expected [N, z_dim]")
    count, z_dim = start.shape
    ruler = _Ruler(protocol, G, lpips, getattr(G, "z_dim", z_dim), start.device, synthesis_options)
    source = ruler.source
    c = torch.zeros(()).expand(count, source.c_dim) if c is None else _as_tensor(c)
    t = t if t.ndim else t.expand(count)
    for name, given, shape in (
        ("start", start, [count, source.z_dim]),
        ("t", t, [count]),
        ("c", c, [count, source.c_dim]),
    ):
        if list(given.shape) != shape:
            raise InputError(f"{name} has shape {list(given.shape)}; expected {shape}")
    seeds = choose_noise("random", count, torch.device("cpu"), noise_seeds).seeds
    assert seeds is not None
    pairs, lengths = Pairs(start, end, t, c, seeds), torch.zeros(count, dtype=source.dtype, device=source.device)
    ruler.fill(lengths, (pairs.rows(slice(at, at + BLOCK)) for at in range(0, count, BLOCK)), batch_size)
    return _require_finite(lengths)


class _Ruler:
    """One protocol, set up for one generator."""

    def __init__(
        self,
        protocol: PathLength,
        G: Any,
        lpips: LPIPS | None,
        z_dim: int | None,
        device: torch.device,
        options: Mapping[str, Any] | None,
        vgg: Source | None = None,
    ) -> None:
        self.epsilon, options = protocol.epsilon, options or {}
        source = choose_differences(G, protocol.space, self.epsilon, protocol.noise_mode, z_dim, device, options)
        self.source, (channels, height, width) = source, source.shape
        if channels not in (1, 3):
            raise InputError(f"the generator's images are {list(source.shape)}; VGG takes [1 or 3, H, W]")
        self.window = (0, height, 0, width)
        if protocol.crop:
            self.window = (3 * (height // 8), 7 * (height // 8), 2 * (width // 8), 6 * (width // 8))
        top, bottom, left, right = self.window
        self.factor = max(1, (bottom - top if protocol.resize_by == "crop" else height) // VGG_SIZE)
        seen = [(bottom - top) // self.factor, (right - left) // self.factor]
        if min(seen) < MIN_SIZE:
            remedy = (
                "; use the metric ppl2_wend, which has no crop"
                if protocol.crop and min(height, width) >= MIN_SIZE
                else ""
            )
            cropped = f", and {seen[0]} x {seen[1]} after the face crop" if protocol.crop else ""
            raise InputError(
                f"the generator's images are {height} x {width} px{cropped}, but VGG needs at least {MIN_SIZE}{remedy}"
            )
        if lpips is None:
            lpips = default_lpips(vgg, source.device, source.dtype, source.precision)
        self.lpips, self.vgg_values = lpips, len(lpips.channel_weights[0]) * math.prod(seen)
        self.settings = {
            "image_size": [height, width],
            "vgg_size": seen,
            **described_options(options),
            "estimator": source.estimator,
            "precision": "float64" if source.dtype == torch.float64 else source.precision,
            "device": source.device.type,
            "lpips": lpips_identity(lpips),
        }

    @torch.no_grad()
    def fill(
        self,
        lengths: Tensor,
        blocks: Iterable[Pairs],
        batch_size: int | None,
        progress: Callable[[int], None] = lambda done: None,
    ) -> None:
        """Writes each pair's length in turn, and stops after a batch with one that is not finite."""
        source, size, done = self.source, self.source.batch_size(batch_size, self.vgg_values), 0
        with source.conditions():
            for block in blocks:
                w, change = source.latents(block)
                for first in range(0, len(w), size):
                    rows = slice(first, first + size)
                    both = source.images(block.rows(rows), w[rows], change[rows], self.window)
                    if self.factor > 1:  # a mean is linear, so it acts alike on images and on differences
                        both = F.avg_pool2d(both[0], self.factor), F.avg_pool2d(both[1], self.factor)
                    batch = lengths[done : (done := done + len(both[0]))]
                    batch.copy_(self.lpips.of_difference(*both).to(batch.device) / self.epsilon**2)
                    if not batch.isfinite().all():
                        return
                    progress(done)


def _as_tensor(values: Any) -> Tensor:
    """Python's numbers keep their digits."""
    return values.detach() if isinstance(values, Tensor) else as_tensor(values).double()


def _require_finite(lengths: Tensor) -> Tensor:
    if len(faulty := (~lengths.isfinite()).nonzero()):
        raise InputError(
            f"the path length of pair {int(faulty[0])} is not finite: check the weights for NaN or huge values, and "
            "that no latent is NaN or, in z space, zero or the opposite of its partner"
        )
    return lengths
