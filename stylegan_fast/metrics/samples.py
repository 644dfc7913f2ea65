"""What the metrics look at: a generator's samples, each a function of the seed and its number, or a set of images."""

import abc
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stylegan_fast.batching import choose_batch_size, power_of_two_within
from stylegan_fast.data import ImageSet, skipped_counts
from stylegan_fast.errors import InputError, NonFiniteImageError
from stylegan_fast.halves import require_nothing_skipped
from stylegan_fast.latents import one_hot_labels
from stylegan_fast.metrics.bench import Bench, shuffled
from stylegan_fast.metrics.conventions import AnyGenerator, described_options
from stylegan_fast.metrics.differences import NOISE_GROUP
from stylegan_fast.metrics.metric import PassMetric
from stylegan_fast.metrics.pairs import BLOCK, Pairs, seeded_pairs
from stylegan_fast.models.executor import require_finite
from stylegan_fast.models.generator import Generator
from stylegan_fast.pictures import to_floats
from stylegan_fast.scopes import evaluating
from stylegan_kernels import to_uint8


class Samples(NamedTuple):
    """A batch, on the metrics' device. It is the reader's to keep, but not to change."""

    first: int  # the number of its first sample
    pixels: Tensor  # uint8 [N, H, W, C]
    images: Tensor | None = None  # float [N, C, H, W], about -1 to 1 and not clamped; only if a tally wants floats
    z: Tensor | None = None  # float32 [N, z_dim]; None for a set of images
    w: Tensor | None = None  # float32 [N, w_dim]: the first layer's, or z where there is no mapping


class Subject(abc.ABC):
    """Whatever is being measured."""

    shape: tuple[int, int, int]  # an image's channels, height and width
    z_dim = w_dim = c_dim = 0  # all 0 for a set of images
    limit: int | None = None  # how many samples a set of images has
    origin: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        return {"image_size": list(self.shape[1:]), **self.origin}

    def count(self, metric: PassMetric) -> int:
        """How many samples the metric gets, over all ranks."""
        return min(metric.samples, self.limit or metric.samples)

    def batch_size(self, bench: Bench, activation: int) -> int:
        return bench.choose_batch_size(max(activation, 32 * self.shape[1] * self.shape[2]))

    @abc.abstractmethod
    def samples(self, metric: PassMetric, numbers: range, batch_size: int, floats: bool) -> Iterator[Samples]:
        """Those numbers in order, with the metric's seed, labels and noise."""


def choose_subject(G: Any, metric: PassMetric, bench: Bench) -> Subject:
    if isinstance(G, ImageSet):
        return _Stored(G, bench)
    options = bench.options.get("synthesis_options") or {}
    if isinstance(G, Generator) and not options:
        return _Ours(G, bench)
    return _Foreign(
        AnyGenerator(G, metric.noise_mode, bench.options.get("z_dim"), bench.device, options), options, bench
    )


class _Generated(Subject):
    bench: Bench
    group = 1  # samples are drawn in whole, aligned groups of this many

    def samples(self, metric: PassMetric, numbers: range, batch_size: int, floats: bool) -> Iterator[Samples]:
        size = -(-batch_size // self.group) * self.group
        # Whole blocks are mapped, so that not even the rounding of w depends on which samples are asked for.
        firsts = range(numbers.start // BLOCK * BLOCK, numbers.stop, BLOCK) if numbers else range(0)
        blocks = seeded_pairs(
            metric.seed, range(firsts.start, firsts.start + len(firsts) * BLOCK), self.z_dim, self.c_dim
        )
        for first, block in zip(firsts, blocks, strict=True):
            block = block._replace(c=self._labels(metric.labels, block))
            with self._conditions():
                z, ws, seeds = self._latents(block)
                w = self._first_layer(ws)
            start, stop = max(0, numbers.start - first), min(BLOCK, numbers.stop - first)
            for at in range(start - start % self.group, stop, size):
                drawn = slice(at, min(at + size, stop + -stop % self.group))
                kept = slice(max(at, start), min(at + size, stop))
                try:
                    with self._conditions():
                        images = self._draw(ws[drawn], block.c[drawn], seeds[drawn], metric.noise_mode, floats)
                    pixels = images = images[kept.start - at : kept.stop - at]
                    if images.dtype != torch.uint8:
                        pixels = require_finite(to_uint8(images), images.flatten(1).abs().amax(1))
                except NonFiniteImageError as error:
                    raise NonFiniteImageError(f"from sample {first + kept.start} on, {error}") from None
                home = self.bench.device
                yield Samples(
                    first + kept.start,
                    pixels.to(home),
                    images.to(home) if floats else None,
                    z[kept].to(home),
                    w[kept].to(home),
                )

    def _labels(self, labels: str | int, block: Pairs) -> Tensor:
        if isinstance(labels, int):
            chosen = one_hot_labels(labels, self.c_dim, BLOCK)
            assert chosen is not None
            return chosen
        if labels == "data" and self.c_dim and (real := self.bench.real_labels(self.c_dim)) is not None:
            picked = real[block.noise_seeds % len(real)]  # the label of a random real image
            return picked if picked.ndim == 2 else nn.functional.one_hot(picked, self.c_dim).float()
        return block.c * (labels != "zero")

    @staticmethod
    def _first_layer(ws: Tensor) -> Tensor:
        return (ws[:, 0] if ws.ndim == 3 else ws.flatten(1)).float().contiguous()

    @abc.abstractmethod
    def _conditions(self) -> contextlib.AbstractContextManager[Any]: ...

    @abc.abstractmethod
    def _latents(self, block: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """z, the synthesis's input and the noise seeds."""

    @abc.abstractmethod
    def _draw(self, ws: Tensor, c: Tensor, seeds: Tensor, noise_mode: str, floats: bool) -> Tensor:
        """Float images, or, if floats are not wanted, perhaps bytes."""


class _Ours(_Generated):
    """At the generator's own precision. Only a block's latents ever come from the host."""

    def __init__(self, G: Generator, bench: Bench) -> None:
        require_nothing_skipped(G)
        self.G, self.bench = G, bench
        self.z_dim, self.w_dim, self.c_dim = G.z_dim, G.w_dim, G.c_dim
        self.shape = (G.img_channels, G.img_resolution, G.img_resolution)
        precision = "float64" if G.mapping.w_avg.dtype == torch.float64 else G.precision
        self.origin = {"precision": precision, "device": G.device.type}

    def batch_size(self, bench: Bench, activation: int) -> int:
        return bench.batch_size or power_of_two_within(choose_batch_size(self.G, None, activation))

    @contextlib.contextmanager
    def _conditions(self) -> Iterator[None]:
        with evaluating(self.G), torch.autocast(self.G.device.type, enabled=False):  # an adapter may have dropout
            yield

    def _latents(self, block: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        ws = self.G.mapping(block.start, block.c, skip_w_avg_update=True)
        return block.start.float().to(ws.device), ws, block.noise_seeds.to(ws.device)

    def _draw(self, ws: Tensor, c: Tensor, seeds: Tensor, noise_mode: str, floats: bool) -> Tensor:
        return self.G.synthesis(ws, noise_mode, noise_seeds=seeds, uint8=not floats)


class _Foreign(_Generated):
    """In strict float32. It draws noise for a whole call, so every call gets the same few samples."""

    group = NOISE_GROUP

    def __init__(self, generator: AnyGenerator, options: Mapping[str, Any], bench: Bench) -> None:
        self.generator, self.bench, self.z_dim, self.c_dim = generator, bench, generator.z_dim, generator.c_dim
        (pair,) = seeded_pairs(0, range(1), self.z_dim, self.c_dim)
        with torch.no_grad(), self._conditions():
            w = generator.w(pair.start, pair.c)
            image = generator.images(w, pair.c, pair.noise_seeds)[0]
        self.w_dim, self.shape = self._first_layer(w).shape[1], (image.shape[0], image.shape[1], image.shape[2])
        self.origin = {
            **described_options(options),
            "precision": str(image.dtype).removeprefix("torch."),
            "device": image.device.type,
        }

    def _conditions(self) -> contextlib.AbstractContextManager[Any]:
        return self.generator.strictly()

    def _latents(self, block: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        w = self.generator.w(block.start, block.c).clone()
        return block.start.float().to(w.device), w, block.noise_seeds

    def _draw(self, ws: Tensor, c: Tensor, seeds: Tensor, noise_mode: str, floats: bool) -> Tensor:
        groups = zip(*(part.split(self.group) for part in (ws, c, seeds)), strict=True)
        # A generator that replays a CUDA graph hands out the same memory again.
        return torch.cat([self.generator.images(*group).clone() for group in groups])


class _Stored(Subject):
    """Images that some generator made earlier, in a shuffled order: a metric may want fewer."""

    def __init__(self, images: ImageSet, bench: Bench) -> None:
        self.images, self.bench, self.limit = images, bench, len(images)
        if self.limit < 2:
            raise InputError(f"a metric needs at least 2 generated images, not {self.limit}")
        self.shape = (3, images.size, images.size)
        self.origin = {"generated": images.fingerprint(), **skipped_counts(generated=images)}

    def samples(self, metric: PassMetric, numbers: range, batch_size: int, floats: bool) -> Iterator[Samples]:
        order = shuffled(len(self.images), metric.seed)[numbers.start : numbers.stop]
        first = numbers.start
        for pixels in self.bench.batches(self.images, order.tolist(), self.shape, batch_size):
            yield Samples(first, pixels, to_floats(pixels) if floats else None)
            first += len(pixels)
