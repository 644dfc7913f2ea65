"""What each method may change. A space's variables start at zero and move away from an anchor, one latent an image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stylegan_fast.inversion.split import SplitGenerator

# Rates are in deviations of the latents, or of a layer's output.
LATENT_RATE, OFFSET_RATE, PERTURBATION_RATE = 0.04, 0.06, 0.01
LATENT_PENALTY, PERTURBATION_PENALTY = 0.01, 1.0
VARIANCE_FLOOR = 0.01  # of the latents' mean variance: lets a search leave the directions that z reaches
CALIBRATION_SAMPLES = 64


class Point(NamedTuple):
    """What decides a batch of pictures."""

    latents: Tensor  # [N, w_dim], or in W+ [N, num_ws, w_dim]
    perturbations: tuple[Tensor, ...] = ()


class LatentSpace(nn.Module):
    """One latent for all layers, searched in coordinates in which `samples` of it are about white."""

    mean: Tensor
    basis: Tensor

    def __init__(self, split: SplitGenerator, samples: Tensor) -> None:
        super().__init__()
        self.split = split
        self.shapes: list[tuple[int, ...]] = [(split.latent_dim,)]
        self.rates = [LATENT_RATE]
        variances, axes = torch.linalg.eigh(torch.atleast_2d(samples.cpu().double().T.cov()))
        deviations = (variances.clamp_min(0) + VARIANCE_FLOOR * variances.mean()).sqrt()
        self.register_buffer("mean", samples.mean(0))
        self.register_buffer("basis", (axes * deviations @ axes.T).to(samples.dtype).to(samples.device))

    def point(self, variables: Sequence[Tensor], anchors: Tensor) -> Point:
        return Point(anchors + variables[0] @ self.basis)

    def images(self, point: Point) -> Tensor:
        return self.split(point.latents, point.perturbations or None)

    def features(self, point: Point) -> Tensor:
        """r, the output of the last early layer."""
        return self.split.early(point.latents, point.perturbations or None)

    def ws(self, point: Point) -> Tensor:
        """The latents as `G.synthesis` takes them."""
        return self.split.ws(point.latents)

    def penalty(self, variables: Sequence[Tensor]) -> Tensor | float:
        return 0.0


class StyleSpace(LatentSpace):
    """W+, as one shared w plus an offset for each layer. The shared part keeps the layers from pulling apart early."""

    def __init__(self, split: SplitGenerator, samples: Tensor) -> None:
        super().__init__(split, samples)
        self.shapes.append((split.G.num_ws, split.latent_dim))
        self.rates.append(OFFSET_RATE)

    def point(self, variables: Sequence[Tensor], anchors: Tensor) -> Point:
        return Point(anchors[:, None] + (variables[0][:, None] + variables[1]) @ self.basis)

    def images(self, point: Point) -> Tensor:
        return self.split.G.synthesis(self.ws(point), noise_mode="const")

    def features(self, point: Point) -> Tensor:
        x = self.split.layer(0, None, point.latents[:, 0])
        for index in range(1, self.split.cut):
            x = self.split.layer(index, x, point.latents[:, index])
        return x

    def ws(self, point: Point) -> Tensor:
        return self.split.normalized(point.latents)


class PerturbationSpace(LatentSpace):
    """Additions to the early layers' outputs. A w that also styles the later layers may move, on a leash; z may not."""

    scales: Tensor

    def __init__(self, split: SplitGenerator, samples: Tensor) -> None:
        super().__init__(split, samples)
        self.free = int(split.styled)  # how many variables come before the perturbations
        self.shapes = [*self.shapes[: self.free], *split.perturbation_shapes]
        self.rates = self.rates[: self.free] + [PERTURBATION_RATE] * len(split.perturbation_shapes)
        self.weights = [LATENT_PENALTY] * self.free + [PERTURBATION_PENALTY] * len(split.perturbation_shapes)
        outputs = split.activations(samples[:CALIBRATION_SAMPLES])
        self.register_buffer("scales", torch.stack([output.square().mean().sqrt() for output in outputs]))

    def point(self, variables: Sequence[Tensor], anchors: Tensor) -> Point:
        latents = super().point(variables, anchors).latents if self.free else anchors
        return Point(latents, tuple(self.scales[index] * v for index, v in enumerate(variables[self.free :])))

    def penalty(self, variables: Sequence[Tensor]) -> Tensor | float:
        return sum(weight * v.flatten(1).square().mean(1) for weight, v in zip(self.weights, variables, strict=True))
