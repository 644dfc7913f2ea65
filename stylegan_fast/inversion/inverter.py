"""Fitting a generator's pictures to batches of targets, by any of the methods."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stylegan_fast.batching import choose_batch_size
from stylegan_fast.errors import InputError, require_amount, require_count
from stylegan_fast.inversion.encoder import find_encoder
from stylegan_fast.inversion.objective import PERCEPTUAL_SIZE, Objective, pixel_errors
from stylegan_fast.inversion.optimiser import Optimiser
from stylegan_fast.inversion.spaces import LatentSpace, PerturbationSpace, Point, StyleSpace
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.latents import check_seed, one_hot_labels, seeds_to_z
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.perception.lpips import LPIPS
from stylegan_fast.perception.vgg_weights import STAGES
from stylegan_fast.scopes import default_modes

DEFAULT_STEPS, MAX_STEPS = 200, 10**6
PERCEPTUAL_WEIGHT = 1.0
CANDIDATES = 64
STATISTICS_SEEDS = range(2**31, 2**31 + 4096)  # far from those that anyone looks at

EncoderLike = nn.Module | str | os.PathLike[str] | None


class Search(NamedTuple):
    """The batch in hand."""

    rows: range  # of the targets
    draw: Callable[[], Tensor]  # their pictures so far


Watcher = Callable[[int, Search], None]  # takes the steps done


class Method(NamedTuple):
    space: type[LatentSpace]
    start: str  # "mean", "random" or "encoder"
    optimises: bool = True


METHODS = {
    "w+": Method(StyleSpace, "mean"),
    "w": Method(LatentSpace, "mean"),
    "layerwise": Method(PerturbationSpace, "encoder"),  # the paper's (f)
    "random-start": Method(LatentSpace, "random"),  # (a)
    "encoder": Method(LatentSpace, "encoder", optimises=False),  # (b) or (d), by the encoder given
    "encoder-start": Method(LatentSpace, "encoder"),  # (c) or (e)
}


class Fit(NamedTuple):
    """Float tensors on the generator's device, with a row for each target."""

    images: Tensor  # [N, C, H, W], not clamped
    latents: Tensor  # [N, w_dim], or in W+ [N, num_ws, w_dim]; on the sphere if the generator ignores their length
    ws: Tensor  # [N, num_ws, w_dim]
    features: Tensor  # r, the last early layer's output
    pixel_errors: Tensor  # [N]: the clamped picture's mean absolute error
    distances: Tensor | None  # [N]: its LPIPS, unless that has no weight
    perturbations: tuple[Tensor, ...]


class Inverter:
    """One method, set up for one generator. It works on a frozen copy, so `G` is never touched.

    Args:
        method: a key of `METHODS`.
        steps: of Adam, for each image.
        encoder: a module from images to latents, or its file. By default `find_encoder` loads or trains one.
        cut: how many layers are early.
        label: the class that a conditional generator's search starts in. By default, all alike.
        seed: picks the start of "random-start", which all images share.
        perceptual_weight: of LPIPS, beside the pixel error's 1. At 0, VGG is not loaded.
        lpips: an `LPIPS` to use, instead of loading one.
        batch_size: the most images at once.
    """

    def __init__(
        self,
        G: Generator,
        method: str = "w+",
        *,
        steps: int | None = None,
        encoder: EncoderLike = None,
        cut: int | None = None,
        label: int | None = None,
        seed: int = 0,
        perceptual_weight: float = PERCEPTUAL_WEIGHT,
        lpips: LPIPS | None = None,
        batch_size: int | None = None,
    ) -> None:
        require_generator(G)
        if G.img_channels not in (1, 3):
            raise InputError(f"this network's images have {G.img_channels} channels; inversion takes grey or RGB")
        self.method = check_method(method)
        space, self.start, optimises = METHODS[self.method]
        self.steps = require_count("steps", DEFAULT_STEPS if steps is None else steps, 0, MAX_STEPS) if optimises else 0
        perceptual_weight = require_amount("the perceptual weight", perceptual_weight)
        if self.start != "encoder" and encoder is not None:
            raise InputError(f"method {self.method} uses no encoder; choose layerwise, encoder or encoder-start")
        if self.start == "encoder" and label is not None:
            raise InputError(f"method {self.method} takes no class: the encoder finds it")
        self.label = None if label is None else require_count("the class", label, 0)
        self.seed, self.batch_size = check_seed(seed), _batch_size(G, batch_size)
        with _plain_mode():
            self.G = copy.deepcopy(G).eval().requires_grad_(False)
            self.split = SplitGenerator(self.G, cut)
            space = LatentSpace if space is StyleSpace and G.num_ws == 1 else space
            self.space = space(self.split, self._draw(STATISTICS_SEEDS))
            if not self.space.shapes:
                raise InputError("with a cut of 1 this network has no layer to perturb; choose a cut from 2 up")
            start = [self.space.mean.new_zeros(1, *shape) for shape in self.space.shapes]
            self.split.require_same_images(lambda latent: self.space.images(self.space.point(start, latent)))
            self.objective = Objective(self._own_lpips(lpips) if perceptual_weight else None, perceptual_weight)
        self.encoder = self._own_encoder(encoder, cut) if self.start == "encoder" else None
        networks = [self.G, self.space, *filter(None, [self.objective.lpips])]
        self.optimiser = Optimiser(_loss(self.space, self.objective), self.space.rates, networks)

    def fit(self, targets: Tensor, watcher: Watcher | None = None) -> Fit:
        """For float targets [N, C, H, W] in [-1, 1], of the generator's size. `watcher` is called after each step."""
        shape = (self.G.img_channels, self.G.img_resolution, self.G.img_resolution)
        if not targets.is_floating_point() or targets.shape[1:] != shape or not len(targets):
            raise InputError(f"the targets are {targets.dtype} {list(targets.shape)}; expected floats [N, *{shape}]")
        fits, done = [], 0
        while done < len(targets):
            some = targets[done : done + self.batch_size].to(self.space.mean.dtype)
            try:
                with _plain_mode():
                    fits.append(self._fit(some.to(self.G.device).clamp(-1, 1), done, watcher))
                done += len(some)
            except torch.OutOfMemoryError:
                if len(some) == 1:
                    raise
                self.batch_size = len(some) // 2
                self.optimiser.step.graphs.clear()
        return Fit(*map(joined, zip(*fits, strict=True)))

    def _fit(self, targets: Tensor, first: int, watcher: Watcher | None) -> Fit:
        space, anchors, prepared = self.space, self._anchors(targets), self.objective.prepare(targets)
        variables = [anchors.new_zeros(len(anchors), *shape) for shape in space.shapes]

        def point() -> Point:
            return space.point(variables, anchors)

        for done, moved in enumerate(self.optimiser.descend(variables, [anchors, *prepared], self.steps), 1):
            variables = moved
            if watcher is not None:
                watcher(done, Search(range(first, first + len(targets)), lambda: space.images(point())))
        found = point()
        images = space.images(found)
        shown = images.clamp(-1, 1)
        distances = None if self.objective.lpips is None else self.objective.distances(shown, prepared)
        latents, errors = self.split.normalized(found.latents), pixel_errors(shown, targets)
        return Fit(images, latents, space.ws(found), space.features(found), errors, distances, found.perturbations)

    def _anchors(self, targets: Tensor) -> Tensor:
        if self.encoder is not None:
            return self.split.normalized(self.encoder(targets.float()).to(targets.dtype))
        if self.start == "random":  # the flipped bit keeps clear of the seeds that made any test images
            return self._draw([self.seed ^ 2**30]).repeat(len(targets), 1)
        if self.G.config.mapping_widths:
            return self.space.mean.repeat(len(targets), 1)
        latents, thumbnails = self._candidates
        return latents[torch.cdist(_thumbnails(targets), thumbnails, p=1).argmin(1)]

    @functools.cached_property
    def _candidates(self) -> tuple[Tensor, Tensor]:
        """The mean z is no typical one, so a search starts at the nearest of these few."""
        latents = self._draw(STATISTICS_SEEDS[:CANDIDATES])
        return latents, torch.cat([_thumbnails(self.split(some).clamp(-1, 1)) for some in latents.split(4)])

    def _draw(self, seeds: Sequence[int]) -> Tensor:
        if self.label is None:
            return self.split.draw_latents(seeds)
        labels = one_hot_labels(self.label, self.G.c_dim, len(seeds))
        return self.G.mapping(seeds_to_z(seeds, self.G.z_dim), labels)[:, 0]

    def _own_lpips(self, given: LPIPS | None) -> LPIPS:
        lpips = LPIPS(precision=self.G.precision) if given is None else copy.deepcopy(given)
        return lpips.to(self.G.device, self.space.mean.dtype).requires_grad_(False)

    def _own_encoder(self, encoder: EncoderLike, cut: int | None) -> nn.Module:
        if isinstance(encoder, nn.Module):
            # In training mode, batch norm would tie the images together.
            return copy.deepcopy(encoder).to(self.G.device, torch.float32).eval()
        return find_encoder(self.G, encoder, cut=cut)


def check_method(method: str) -> str:
    if (name := str(method).strip().lower().replace("_", "-")) not in METHODS:
        raise InputError(f"method is {method!r:.40}; choose {', '.join(METHODS)}")
    return name


def joined(parts: Sequence[Any]) -> Any:
    """One field of consecutive batches: tensors, tuples of tensors, lists or None."""
    if isinstance(parts[0], tuple):
        return tuple(map(torch.cat, zip(*parts, strict=True)))
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return None if parts[0] is None else torch.cat(list(parts))


def _loss(space: LatentSpace, objective: Objective) -> Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]:
    def loss(variables: Sequence[Tensor], constants: Sequence[Tensor]) -> Tensor:
        anchors, *prepared = constants
        return objective(space.images(space.point(variables, anchors)), prepared) + space.penalty(variables)

    return loss


def _thumbnails(images: Tensor) -> Tensor:
    return nn.functional.adaptive_avg_pool2d(images, 16).flatten(1)


def _batch_size(G: Generator, wanted: int | None) -> int:
    """The backward pass keeps every layer's output, so a batch is a quarter of sampling's."""
    most = choose_batch_size(G, downstream=STAGES[0][0] * min(G.img_resolution, PERCEPTUAL_SIZE) ** 2)
    if wanted is None:
        return max(1, most // 4)
    wanted = require_count("the batch size", wanted)
    return min(wanted, most) if G.device.type == "cpu" else wanted  # a host out of memory kills, and does not raise


@contextlib.contextmanager
def _plain_mode() -> Iterator[None]:
    """Whatever the caller's mode, tensors made here can later be differentiated through, and are not autocast."""
    with default_modes(), torch.no_grad():
        yield
