"""Two ways to the difference of two nearby images: carried through our kernels, or subtracted in strict float32."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from stylegan_fast.batching import choose_batch_size
from stylegan_fast.errors import InputError
from stylegan_fast.halves import require_nothing_skipped
from stylegan_fast.latents import slerp
from stylegan_fast.metrics.conventions import AnyGenerator, uncompiled
from stylegan_fast.metrics.frechet import float64_home
from stylegan_fast.metrics.pairs import Pairs, seeded_pairs
from stylegan_fast.models.declared import Dense
from stylegan_fast.models.generator import Generator
from stylegan_fast.models.hooks import is_plain
from stylegan_fast.models.mapping import MappingNetwork
from stylegan_fast.models.paired import Window, carries_differences, image_difference
from stylegan_kernels.deferred import wide_dtype

# Another project's generator draws noise for a whole batch at once, so it always gets this many pairs, whatever batch
# size is asked for. Ranks divide the work at multiples of it.
NOISE_GROUP = 4

# Over a step this short, the image half way along is the mean of the two at the ends. It misses that by a few percent
# of their distance in float32, and by 50 to 90% where rounding or fresh noise is all that tells the images apart.
_SHORT_STEP, _MAX_BEND = 1e-3, 0.25


class Differences(Protocol):
    estimator: str
    precision: str  # that the distance network should match
    device: torch.device
    dtype: torch.dtype
    z_dim: int
    c_dim: int
    shape: tuple[int, ...]  # of an image

    def batch_size(self, wanted: int | None, downstream: int) -> int: ...

    def conditions(self) -> contextlib.AbstractContextManager[Any]:
        """What `latents` and `images` must run under."""

    def latents(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """Each pair's first w, and the change to its second."""

    def images(self, pairs: Pairs, w: Tensor, change: Tensor, window: Window) -> tuple[Tensor, Tensor]:
        """Each pair's first image, and the change to its second."""


def choose_differences(
    G: Any,
    space: str,
    epsilon: float,
    noise_mode: str,
    z_dim: int | None,
    device: torch.device,
    options: Mapping[str, Any],
) -> Differences:
    """`z_dim` and `device` are for generators that do not show theirs. `options` go to the synthesis."""
    if isinstance(G, Generator) and not options and carries_differences(G.synthesis):
        mapping = G.mapping
        if is_plain(mapping, MappingNetwork) and all(is_plain(layer, Dense) for layer in mapping.children()):
            return Carried(G, space, epsilon, noise_mode)
    return Subtracted(AnyGenerator(G, noise_mode, z_dim, device, options), space, epsilon)


class Carried:
    """Lasts for one measurement, since it holds a float64 copy of the mapping network."""

    estimator = "paired"
    shape: tuple[int, ...]

    def __init__(self, G: Generator, space: str, epsilon: float, noise_mode: str) -> None:
        require_nothing_skipped(G)
        self.G, self.space, self.epsilon, self.noise_mode = G, space, epsilon, noise_mode
        self.precision, self.device, self.dtype = G.precision, G.device, wide_dtype(G.mapping.w_avg.dtype)
        self.z_dim, self.c_dim, self.shape = G.z_dim, G.c_dim, (G.img_channels, G.img_resolution, G.img_resolution)
        self.mapping = copy.deepcopy(G.mapping).eval().to(float64_home(G.device)).double()
        self.mapping.num_ws = 1

    def batch_size(self, wanted: int | None, downstream: int) -> int:
        return choose_batch_size(self.G, wanted, downstream)

    def conditions(self) -> contextlib.AbstractContextManager[Any]:
        return torch.autocast(self.device.type, enabled=False)

    def latents(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        both = _walk(self.mapping, pairs, self.space, self.epsilon, self.device, _radius(self.G))
        w, change = (part.to(self.dtype).to(self.device).expand(-1, self.G.num_ws, -1) for part in both)
        return w, change

    def images(self, pairs: Pairs, w: Tensor, change: Tensor, window: Window) -> tuple[Tensor, Tensor]:
        return image_difference(
            self.G.synthesis, w, change, self.noise_mode, noise_seeds=pairs.noise_seeds, window=window
        )


class Subtracted:
    estimator, precision = "textbook", "float32"

    def __init__(self, generator: AnyGenerator, space: str, epsilon: float) -> None:
        self.generator, self.space, self.epsilon = generator, space, epsilon
        self.device, self.dtype = generator.device, generator.dtype
        self.z_dim, self.c_dim = generator.z_dim, generator.c_dim
        image = self._try_one_pair()
        self.shape, self.device, self.dtype = tuple(image.shape), image.device, image.dtype

    def batch_size(self, wanted: int | None, downstream: int) -> int:
        G = self.generator.G
        return choose_batch_size(G, wanted, downstream) if isinstance(G, Generator) else NOISE_GROUP

    def conditions(self) -> contextlib.AbstractContextManager[Any]:
        return self.generator.strictly()

    def latents(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        return _walk(self.generator.w, pairs, self.space, self.epsilon, self.device, _radius(self.generator.G))

    def images(self, pairs: Pairs, w: Tensor, change: Tensor, window: Window) -> tuple[Tensor, Tensor]:
        top, bottom, left, right = window
        first, second = (self._draw(pairs, at)[:, :, top:bottom, left:right] for at in (w, w + change))
        return first, second - first

    def _draw(self, pairs: Pairs, w: Tensor) -> Tensor:
        # A generator that replays a CUDA graph hands out the same memory again.
        return self.generator.images(w, pairs.c, pairs.noise_seeds).clone()

    def _try_one_pair(self) -> Tensor:
        """One image. Refuses a generator whose steps are drowned, which would score many times too high."""
        (pair,) = seeded_pairs(0, range(1), self.z_dim, self.c_dim)
        with torch.no_grad(), self.conditions():
            w, change = self.latents(pair)
            first, middle, last = (self._draw(pair, w + share * change) for share in (0, 0.5, 1))
        if self.epsilon <= _SHORT_STEP and (middle - first.lerp(last, 0.5)).norm() > _MAX_BEND * (last - first).norm():
            raise InputError(
                f"a step of {self.epsilon:g} changes this generator's images no more than its own rounding or "
                "randomness does; make it compute in float32 and draw its noise from PyTorch's default generator"
            )
        return first[0]


def _radius(G: Any) -> float:
    """Of the paths in Z. A generator that does not normalise z has never seen one of unit length."""
    G = uncompiled(G)
    return G.z_dim**0.5 if isinstance(G, Generator) and not G.config.normalize_latents else 1.0


def _walk(
    mapping: Callable[[Tensor, Tensor], Tensor],
    pairs: Pairs,
    space: str,
    epsilon: float,
    device: torch.device,
    radius: float,
) -> tuple[Tensor, Tensor]:
    """The w at t, and the change to that at t + epsilon, in float64."""
    home = float64_home(device)
    start, end, t = (part.to(home).double() for part in (pairs.start, pairs.end, pairs.t))
    if space == "z":
        start, end = radius * slerp(start, end, t), radius * slerp(start, end, t + epsilon)
    first, last = mapping(torch.cat([start, end]), pairs.c.repeat(2, 1)).to(home).double().chunk(2)
    if space == "z":
        return first, last - first
    return first.lerp(last, t.reshape(-1, *[1] * (first.ndim - 1))), epsilon * (last - first)
