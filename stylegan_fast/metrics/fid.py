"""The Fréchet distance between the features of real and generated images: FID on Inception's, or on DINOv2's."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.errors import InputError, require_choice, require_count
from stylegan_fast.metrics.bench import Bench
from stylegan_fast.metrics.frechet import Gaussian, Moments, float64_home, frechet, warn_if_few
from stylegan_fast.metrics.metric import PassMetric, Result, Tally, require_samples
from stylegan_fast.metrics.samples import Samples, Subject
from stylegan_fast.metrics.statistics import Arrays
from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.perception.dinov2 import DEFAULT_MODEL, Dinov2
from stylegan_fast.perception.inception import SIZE, Inception
from stylegan_fast.ranks import Ranks
from stylegan_fast.strict import strict_float32
from stylegan_kernels import Weight

_CHOICES = {"features": ("inception", "dinov2"), "feature_precision": ("float32", "float16"), "mirror": (False, True)}
_DINOV2_SIZE, _MAX_SIZE = 224, 1036


class FeatureExtractor:
    """uint8 images [N, H, W, C] to float32 [N, features], whatever the caller's TF32 and autocast settings are."""

    def __init__(self, network: Inception | Dinov2, device: torch.device) -> None:
        self.network, self.device, self.graphs = network.to(device), device, GraphCache()
        self.anchor = [Weight(next(network.buffers()))]  # nothing else holds the network, so no weight ever moves

    @torch.no_grad()
    def __call__(self, pixels: Tensor, half: bool = False) -> Tensor:
        def run(inputs: Any) -> Tensor:
            with torch.autocast(self.device.type, torch.float16, enabled=half, cache_enabled=False):
                return self.network(inputs[0])

        if pixels.shape[3] not in (1, 3):
            raise InputError(f"the images have {pixels.shape[3]} channels; expected 1 or 3")
        with strict_float32(self.device):
            inputs = [self.network.prepare(pixels)]  # outside the graph, which then serves images of any size
            return self.graphs.result(run, inputs, self.anchor, half) if self.network.replayable else run(inputs)


@dataclasses.dataclass(frozen=True)
class FrechetDistance(PassMetric):
    """A protocol. The defaults are those of the original's `fid50k`."""

    name: str = "fid"
    features: str = "inception"  # or "dinov2"
    real_samples: int | str = 50_000  # of a larger set, a fixed random choice of this many; or "all"
    mirror: bool = False  # flip every other real image, for a generator that was trained on mirrored ones
    input_size: int | None = None  # DINOv2's, by default 224; Inception's is always 299
    feature_precision: str = "float32"

    options = ("inception", "dinov2", "statistics")

    def __post_init__(self) -> None:
        super().__post_init__()
        fields = vars(self)
        for name, choices in _CHOICES.items():
            require_choice(name, fields[name], choices)
        if self.real_samples != "all":
            fields["real_samples"] = require_samples("real_samples", self.real_samples)
        size = require_count("input_size", _DINOV2_SIZE if self.input_size is None else self.input_size, 14, _MAX_SIZE)
        fields.update(mirror=bool(self.mirror), input_size=SIZE if self.features == "inception" else size)

    def settings(self, bench: Bench) -> dict[str, Any]:
        data = bench.real_identity(self.features)  # before any download
        network = self.extractor(bench).network
        model = {"model": network.name} if isinstance(network, Dinov2) else {}
        return super().settings(bench) | model | network.identity | {"data": data}

    def start(self, bench: Bench, subject: Subject) -> Tally:
        extractor = self.extractor(bench)
        key = (extractor, subject.shape, self.real_samples, self.labels, self.mirror, self.feature_precision)
        real = bench.once(key, lambda: self._real(bench, extractor, subject.shape))  # it keeps its covariance's root
        return FeatureTally(extractor, self.feature_precision == "float16", real)

    def _real(self, bench: Bench, extractor: FeatureExtractor, shape: tuple[int, int, int]) -> Gaussian:
        network = extractor.network

        def compute(batches: Iterator[Tensor]) -> Arrays:
            moments = Moments(network.features, bench.device)
            for pixels in batches:
                if self.mirror:
                    odd = torch.arange(moments.count, moments.count + len(pixels), device=pixels.device) % 2 == 1
                    pixels = torch.where(odd[:, None, None, None], pixels.flip(2), pixels)
                moments.add(extractor(pixels, self.feature_precision == "float16"))
            real = moments.gaussian("the real images' features")
            mean, covariance = real.mean.cpu().numpy(), real.covariance.cpu().numpy()
            return {"mean": mean, "covariance": covariance, "count": np.array(real.count)}

        arrays = bench.real_statistics(
            self.features,
            network.identity | {"mirror": self.mirror, "feature_precision": self.feature_precision},
            shape,
            compute,
            count=self.real_samples if isinstance(self.real_samples, int) else None,
            label=self.label,
            activation=network.activation,
        )
        home = float64_home(bench.device)
        mean, covariance = (torch.from_numpy(arrays[name]).to(home) for name in ("mean", "covariance"))
        return Gaussian(mean, covariance, int(arrays["count"]))

    def extractor(self, bench: Bench) -> FeatureExtractor:
        def load() -> FeatureExtractor:
            source = bench.options.get(self.features)
            if self.features == "inception":
                return FeatureExtractor(Inception(source), bench.device)
            assert self.input_size is not None
            return FeatureExtractor(Dinov2(DEFAULT_MODEL if source is None else source, self.input_size), bench.device)

        return bench.once((self.features, self.input_size), load)


class FeatureTally(Tally):
    def __init__(self, extractor: FeatureExtractor, half: bool, real: Gaussian) -> None:
        self.extractor, self.half, self.real, self.activation = extractor, half, real, extractor.network.activation
        self.moments = Moments(extractor.network.features, extractor.device)

    def add(self, samples: Samples) -> None:
        self.moments.add(self.extractor(samples.pixels, self.half))

    def finish(self, metric: FrechetDistance, ranks: Ranks) -> Result:
        generated = self.moments.gaussian("the generated images' features", ranks)
        distance = frechet(generated, self.real)
        warn_if_few(generated, self.real)
        details = distance._asdict() | {"real_images": self.real.count}
        return Result(metric.name, distance.value, None, {}, details=details)


PRESETS = (
    FrechetDistance("fid50k"),
    FrechetDistance("fid50k_full", real_samples="all"),
    FrechetDistance("fd_dinov2", features="dinov2"),
)
