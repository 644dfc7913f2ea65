"""LPIPS as a chain of ops: one paired pass through VGG and, if asked, a pass back for each image's gradient."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.models.plan import Arithmetic, Part
from stylegan_kernels import Deferred, LayerOptions, Secant, Weight, feature_distance, feature_gradient, synthesis_layer
from stylegan_kernels.library import register_tuples
from stylegan_kernels.shortcuts import channels_last

# An overflow shows in the result, so the layers need no statistics.
_RELU = LayerOptions(slope=0.0, instance_norm=False, guard=False)
_LINEAR = _RELU._replace(slope=1.0)

# These two put slopes and gradients in the middle of float16's range.
LARGEST_SLOPE = 4.0  # of a normalised image, whose values reach 2.6
LARGEST_PULL = 256.0  # of any pixel's upstream gradient times the root of its distance
SMALLEST_STEP = 2.0**-60  # its square is still a float32

PADDED_INPUTS, PADDED_OUTPUTS = 8, 16  # the fewest channels that the fastest kernels read and write


class VggStage(NamedTuple):
    convolutions: tuple[tuple[Tensor, Tensor], ...]  # weights and biases
    channel_weights: Tensor


class ImagePairs(NamedTuple):
    """What a comparison takes for each sample."""

    images: Tensor  # [N, 3, H, W]
    difference: Tensor
    upstream: Tensor | None = None  # a loss's gradient at the distances; by default, the loss is LPIPS

    @property
    def lead(self) -> Tensor:
        return self.images

    @property
    def settings(self) -> Hashable:
        return None

    def rows(self, index: slice | Tensor) -> "ImagePairs":
        return self.with_tensors([None if tensor is None else tensor[index] for tensor in self])

    def tensors(self) -> list[Tensor | None]:
        return list(self)

    def with_tensors(self, tensors: Sequence[Tensor | None]) -> "ImagePairs":
        images, difference, upstream = tensors
        assert images is not None
        assert difference is not None
        return ImagePairs(images, difference, upstream)


class Comparison(NamedTuple):
    """A row of its result holds each stage's distance, or map of distances, and then the gradients. All are flat."""

    stages: tuple[VggStage, ...]
    shift: Tensor  # [3, 1, 1]: VGG takes (images - shift) / scale
    scale: Tensor
    height: int
    width: int
    spatial: bool = False
    gradients: tuple[bool, ...] = ()  # for each gradient, whether it is the second image's

    @property
    def uint8(self) -> bool:
        return False

    @property
    def settings(self) -> Hashable:
        return self.spatial, self.gradients

    @property
    def distance_shapes(self) -> list[tuple[int, int]]:
        shapes = [(self.height // 2**stage, self.width // 2**stage) for stage in range(len(self.stages))]
        return shapes if self.spatial else [(1, 1)] * len(shapes)

    @property
    def distance_sizes(self) -> list[int]:
        return [rows * columns for rows, columns in self.distance_shapes]

    @property
    def result_shape(self) -> tuple[int]:
        return (sum(self.distance_sizes) + len(self.gradients) * 3 * self.height * self.width,)

    @property
    def largest_activation(self) -> int:
        """Values of one image."""
        return len(self.stages[0].channel_weights) * self.height * self.width

    def flattened(self, maps: Sequence[Tensor]) -> Tensor:
        """Each stage's distances [N, H, W], as the result holds them."""
        return torch.cat([m.flatten(1) if self.spatial else m.mean((1, 2))[:, None] for m in maps], 1)

    def weights(self) -> list[Weight]:
        layers = [tensor for stage in self.stages for layer in stage.convolutions for tensor in layer]
        return [Weight(t) for t in (*layers, *[stage.channel_weights for stage in self.stages], self.shift, self.scale)]

    def compute(self, inputs: ImagePairs, arithmetic: Arithmetic, budget: int | None) -> list[Part]:
        # Only float16's range can fail, and split products would share it: they run as plain float32.
        batch, largest = len(inputs.lead), self.largest_activation
        if budget is None or batch * largest <= budget:
            return [self._compare(inputs, arithmetic.dtype)]
        most = max(1, budget // largest)
        return [self._compare(inputs.rows(slice(at, at + most)), arithmetic.dtype) for at in range(0, batch, most)]

    def _compare(self, inputs: ImagePairs, dtype: torch.dtype) -> Part:
        images, difference = (inputs.images - self.shift) / self.scale, inputs.difference / self.scale
        # With a power of two as the step, a unit that is dead in the second image is exactly zero there.
        step = (_largest(difference.detach()) / LARGEST_SLOPE).clamp_min(SMALLEST_STEP).log2().ceil().exp2()
        value, slope = (_as_operand(t, dtype) for t in (images, difference / step[:, None, None, None]))
        maps, activations = self._descend(Deferred(value, secant=Secant(step, slope)))
        columns = [self.flattened(maps) * step.square()[:, None]]
        if self.gradients:
            pulls, unit = self._pulls(maps, inputs.upstream)
            factor = (unit * step)[:, None, None, None] / self.scale
            columns += [(self._ascend(activations, pulls, far) * factor).flatten(1) for far in self.gradients]
        result = torch.cat(columns, 1)
        risk = result.detach().sum(1) * 0  # NaN after an overflow
        if dtype == torch.float16:
            # An image far outside [-1, 1] would drown the other in its rounding, and its own gradient would underflow.
            risk += torch.addcmul(images.square(), difference, difference, value=0.25).mean((1, 2, 3))
        return result, risk

    def _descend(self, x: Deferred) -> tuple[list[Tensor], list[Deferred]]:
        """Each stage's distances over the step squared and, if gradients need them, each layer's result."""
        maps, activations = [], []
        for index, stage in enumerate(self.stages):
            for weight, bias in stage.convolutions:
                x = synthesis_layer(x, _padded(weight, x.raw.dtype, PADDED_INPUTS), bias, options=_RELU)
                activations += [x] if self.gradients else []
            distances, pooled = feature_distance(x, stage.channel_weights, pool=index < len(self.stages) - 1)
            maps.append(distances)
            x = x if pooled is None else pooled
        return maps, activations

    def _pulls(self, maps: list[Tensor], upstream: Tensor | None) -> tuple[list[Tensor], Tensor]:
        """The loss's gradient at each pixel of each map, in a unit of each sample's own; and those units."""
        if upstream is None:
            upstream = maps[0].new_ones(len(maps[0]), sum(self.distance_sizes))
        parts = zip(upstream.split(self.distance_sizes, 1), maps, strict=True)
        pulls = [part.view_as(m) if self.spatial else part[..., None] / (m.shape[1] * m.shape[2]) for part, m in parts]
        sizes = torch.cat([(pull * m.abs().sqrt()).flatten(1) for pull, m in zip(pulls, maps, strict=True)], 1)
        unit = _largest(sizes) / LARGEST_PULL
        divisor = unit.masked_fill(unit == 0, torch.inf)[:, None, None]
        return [pull.expand_as(m) / divisor for pull, m in zip(pulls, maps, strict=True)], unit

    def _ascend(self, activations: list[Deferred], pulls: list[Tensor], far: bool) -> Tensor:
        """The gradient at one of VGG's inputs. A convolution's is one with its weight flipped and transposed."""
        gradient, remaining = None, reversed(activations)
        for stage, pull in zip(reversed(self.stages), reversed(pulls), strict=True):
            for depth, (weight, _) in enumerate(reversed(stage.convolutions)):
                distance = (None, None) if depth else (stage.channel_weights, pull)
                gradient = feature_gradient(next(remaining), gradient, *distance, far=far)
                backwards = Weight(_padded(weight, gradient.dtype, PADDED_OUTPUTS), permutation=(1, 0, 2, 3), flip=True)
                gradient = synthesis_layer(gradient, backwards, options=_LINEAR).raw
        assert gradient is not None
        return gradient[:, :3]


register_tuples(VggStage, ImagePairs, Comparison)


def _as_operand(images: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype != torch.float16:
        return channels_last(images.to(dtype))
    pixels = images.new_zeros(len(images), *images.shape[2:], PADDED_INPUTS, dtype=dtype)
    pixels[..., :3] = images.permute(0, 2, 3, 1)
    return pixels.permute(0, 3, 1, 2)


def _padded(x: Tensor, dtype: torch.dtype, channels: int) -> Tensor:
    """The first layer's weight with zeros after the colours, where the work is in float16."""
    return F.pad(x, (0, 0, 0, 0, 0, channels - 3)) if x.shape[1] == 3 and dtype == torch.float16 else x


def _largest(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x.flatten(1), torch.inf, 1)
