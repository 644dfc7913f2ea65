"""The paper's comparison of six ways to invert, on generated images, whose true latents and features are known."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stylegan_fast.batching import in_batches
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.inversion.encoder import find_encoder
from stylegan_fast.inversion.encoder_training import FIRST_TRAINING_SEED
from stylegan_fast.inversion.inverter import STATISTICS_SEEDS, EncoderLike, Inverter
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.inversion.targets import open_targets, target_batches
from stylegan_fast.latents import Seeds, SeedsLike
from stylegan_fast.models.generator import Generator
from stylegan_fast.pictures import to_floats
from stylegan_fast.progress import Progress
from stylegan_kernels import to_uint8

QUANTITIES = ("latent", "features", "pixels")
SCATTER_POINTS = 4096  # in a panel
SHOWN, MAX_REAL = 4, 32  # generated and real images in the figure


class Approach(NamedTuple):
    title: str
    method: str  # of `Inverter`
    encoder_kind: str | None = None


APPROACHES = {
    "a": Approach("Optimise from a random start", "random-start"),
    "b": Approach("Direct encoder", "encoder", "direct"),
    "c": Approach("(b), then optimise the latent", "encoder-start", "direct"),
    "d": Approach("Layer-wise encoder", "encoder", "layerwise"),
    "e": Approach("(d), then optimise the latent", "encoder-start", "layerwise"),
    "f": Approach("(d), then perturb early layers", "layerwise", "layerwise"),
}


class Score(NamedTuple):
    """How one way of inverting did. The last axis follows `QUANTITIES`."""

    correlations: np.ndarray  # [generated images, 3]
    points: np.ndarray  # [2, points, 3]: true and estimated values of entries picked at random
    generated: np.ndarray  # uint8 [n, H, W, C]: the first few reconstructions
    real: np.ndarray | None = None  # uint8 [n, H, W, C]
    real_correlations: np.ndarray | None = None  # [n], of pixels


class Comparison(NamedTuple):
    settings: dict[str, Any]
    scores: dict[str, Score]  # by letter
    baseline: Score  # of answering every image with the mean latent
    generated: np.ndarray  # uint8: the first few targets
    real: np.ndarray | None


def correlations(a: Tensor, b: Tensor) -> Tensor:
    """Pearson's, for each row over all its entries: float64 [N] on the CPU. A constant row gives 0."""
    a, b = (x - x.mean(1, keepdim=True) for x in (a.flatten(1).cpu().double(), b.flatten(1).cpu().double()))
    return (a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1)).clamp(min=torch.finfo(torch.float64).tiny)


def compare_methods(
    G: Generator,
    seeds: SeedsLike = "0-31",
    real: Any = None,
    *,
    real_count: int = 6,
    methods: str = "abcdef",
    encoder: EncoderLike = None,
    direct_encoder: EncoderLike = None,
    encoder_steps: int | None = None,
    cut: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Inverts the images of `seeds`, and `real_count` evenly spaced images of `real`, by each of `methods`.

    An encoder that is not given is found, or trained for `encoder_steps`. `options` are `Inverter`'s, such as `steps`.
    """
    letters, chosen, split = _letters(methods), Seeds(seeds), SplitGenerator(G, cut)
    if (highest := max(chosen)) >= FIRST_TRAINING_SEED:
        raise InputError(f"seed {highest} is not held out: encoders train on seeds from {FIRST_TRAINING_SEED} up")
    names, photos = ([], None) if real is None else _real_images(G, real, real_count)
    probe = Inverter(G, "random-start", cut=cut, **options)  # refuses bad options before an encoder is trained
    options["lpips"] = probe.objective.lpips
    given = {"layerwise": encoder, "direct": direct_encoder}
    kinds = {kind for letter in letters if (kind := APPROACHES[letter].encoder_kind)}
    encoders: dict[str | None, nn.Module] = {}
    for kind in sorted(kinds, key=lambda kind: (given[kind] is None, kind)):  # and bad files, too
        own = given[kind]
        found = own if isinstance(own, nn.Module) else find_encoder(G, own, cut=cut, steps=encoder_steps, kind=kind)
        encoders[kind] = _checked_kind(found, kind, own)

    tally = _Tally(progress, len(letters) * (len(chosen) + len(names)), probe.steps)
    scores = {}
    for letter in letters:
        approach = APPROACHES[letter]
        inverter = Inverter(G, approach.method, encoder=encoders.get(approach.encoder_kind), cut=cut, **options)
        scores[letter] = _score(inverter, chosen, photos, tally)
    mean = split.normalized(split.draw_latents(STATISTICS_SEEDS).mean(0, keepdim=True))
    with torch.no_grad():
        guess = [mean, split.early(mean), split(mean).clamp(-1, 1)]
    scorer = _Scorer(len(chosen))
    for truth in _truths(split, chosen, probe.batch_size):
        scorer.add(truth, [part.expand_as(true) for part, true in zip(guess, truth, strict=True)])
    settings = {
        "seeds": str(chosen),
        "real_images": names,
        "latent": split.latent_name,
        "cut": split.cut,
        "steps": probe.steps,
        "perceptual_weight": probe.objective.weight,
        "device": str(G.device),
        "precision": G.precision,
    }
    shown = next(_truths(split, chosen, SHOWN))[2]
    return Comparison(settings, scores, scorer.score(), _bytes(shown), photos)


class _Scorer:
    """Keeps a few numbers of each image, so memory does not grow with their size times their number."""

    def __init__(self, images: int) -> None:
        self.each, self.random = -(-SCATTER_POINTS // images), torch.Generator().manual_seed(0)
        self.correlations: list[Tensor] = []
        self.points: list[Tensor] = []
        self.shown: list[np.ndarray] = []

    def add(self, truth: list[Tensor], estimate: list[Tensor]) -> None:
        pairs = list(zip(truth, estimate, strict=True))
        self.correlations.append(torch.stack([correlations(*pair) for pair in pairs], 1))
        self.points.append(torch.stack([self._pick(torch.stack(pair).flatten(2)) for pair in pairs], 2))
        if (wanted := SHOWN - len(self.shown)) > 0:
            self.shown.extend(_bytes(estimate[2][:wanted]))

    def score(self) -> Score:
        points = torch.cat(self.points, 1)[:, :SCATTER_POINTS]
        return Score(torch.cat(self.correlations).numpy(), points.numpy(), np.stack(self.shown))

    def _pick(self, pair: Tensor) -> Tensor:
        places = torch.randint(pair.shape[2], (pair.shape[1], self.each), generator=self.random).to(pair.device)
        return pair.gather(2, places.expand(2, -1, -1)).flatten(1).cpu().float()


class _Tally:
    """Progress over all the fits, in steps times images. A method that takes no steps counts as if it had."""

    def __init__(self, progress: Progress | None, images: int, steps: int) -> None:
        self.progress, self.steps, self.images, self.finished = progress, max(1, steps), images, 0

    def fit(self, inverter: Inverter, targets: Tensor) -> list[Tensor]:
        fit = inverter.fit(targets, lambda done, _: self._show(min(len(targets), inverter.batch_size) * done))
        if not fit.images.isfinite().all():
            raise InputError(f"method {inverter.method} gave an image that is not finite; check the weights")
        self.finished += len(targets)
        self._show(0)
        return [fit.latents, fit.features, fit.images.clamp(-1, 1)]

    def _show(self, more: int) -> None:
        if self.progress is not None:
            self.progress(self.finished * self.steps + more, self.images * self.steps)


def _score(inverter: Inverter, seeds: Seeds, photos: np.ndarray | None, tally: _Tally) -> Score:
    scorer = _Scorer(len(seeds))
    for truth in _truths(inverter.split, seeds, inverter.batch_size):
        scorer.add(truth, tally.fit(inverter, truth[2]))
    if photos is None:
        return scorer.score()
    targets = to_floats(torch.tensor(photos, device=inverter.G.device))
    images = torch.cat([tally.fit(inverter, some)[2] for some in targets.split(inverter.batch_size)])
    return scorer.score()._replace(real=_bytes(images), real_correlations=correlations(targets, images).numpy())


@torch.no_grad()
def _truths(split: SplitGenerator, seeds: Seeds, batch_size: int) -> Iterator[list[Tensor]]:
    """Latents, features and images. The images pass through bytes, as any file would."""
    for some in in_batches(seeds, batch_size):
        latents = split.draw_latents(some)
        r = split.early(latents)
        yield [latents, r, to_floats(to_uint8(split.late(r, latents))).to(r.dtype)]


def _real_images(G: Generator, source: Any, count: int) -> tuple[list[str], np.ndarray]:
    count = require_count("the number of real images", count, 1, MAX_REAL)
    images = open_targets(source)
    count = min(count, len(images))
    indices = [index * len(images) // count for index in range(count)]
    return [images.name(index) for index in indices], np.concatenate(list(target_batches(images, G, count, indices)))


def _letters(methods: str) -> list[str]:
    letters = set(methods.lower()) - set(" ,;()")
    if not letters or not letters <= set(APPROACHES):
        raise InputError(f"methods is {methods!r:.40}; expected letters from a to f, such as def or a,f")
    return sorted(letters)


def _checked_kind(encoder: nn.Module, kind: str, source: EncoderLike) -> nn.Module:
    """Swapped files would give a table with its rows mislabelled."""
    if (actual := getattr(encoder, "kind", kind)) != kind:
        name = "the module" if isinstance(source, nn.Module) else source
        raise InputError(f"{name} is a {actual} encoder, but was given as the {kind} one")
    return encoder


def _bytes(images: Tensor) -> np.ndarray:
    return to_uint8(images).cpu().numpy()
