"""LPIPS by two plain passes and autograd: the product on a CPU, for images that float32 can tell apart.

A pair costs a CPU a quarter more than two images do, and cannot share one image's features across a batch.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.models.plan import activation_budget
from stylegan_fast.perception.comparison import Comparison
from stylegan_kernels import best_backend
from stylegan_kernels.backends import may_be_vmapped, wants_gradient
from stylegan_kernels.distance.reference import LENGTH_EPSILON, length
from stylegan_kernels.shortcuts import channels_last
from stylegan_kernels.strict import conv2d

# From this RMS difference on, two steps of an 8-bit image, float32 features can simply be subtracted.
CLEAR_DIFFERENCE = 2.0**-6


def suffices(images: Tensor, difference: Tensor) -> bool:
    """Whether `distances` is both the faster way and precise enough."""
    if (
        images.device.type != "cpu"
        or torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or may_be_vmapped()
        or 0 in (len(images), len(difference))
    ):
        return False
    size, change = (t.detach().square().mean((1, 2, 3)).sqrt() for t in (images, difference))
    return best_backend(images.device) == "reference" and bool((change >= CLEAR_DIFFERENCE * size.clamp_min(1)).all())


def distances(plan: Comparison, first: Tensor, second: Tensor) -> Tensor:
    """The plan's result. A batch of one is compared with every image of the other."""
    most = max(1, activation_budget(first.device) // plan.largest_activation)
    with torch.autocast("cpu", enabled=False):
        shared = [list(features(plan, images)) if len(images) == 1 else None for images in (first, second)]
        rows = []
        for at in range(0, max(len(first), len(second)), most):
            a, b = (
                known or features(plan, t[at : at + most]) for known, t in zip(shared, (first, second), strict=True)
            )
            rows.append(between(plan, a, b))
    return torch.cat(rows)


def between(plan: Comparison, first: Iterable[Tensor], second: Iterable[Tensor]) -> Tensor:
    """The plan's result, from two images' `features`."""
    maps = []
    for u, v, stage in zip(first, second, plan.stages, strict=True):
        squares = (u - v).square_()
        squares = squares if plan.spatial else squares.mean((1, 2), keepdim=True)  # first: it leaves less to weight
        maps.append(squares.mul_(stage.channel_weights).sum(3))
    return plan.flattened(maps)


def features(plan: Comparison, images: Tensor) -> Iterator[Tensor]:
    """Each stage's unit vectors [N, H, W, C], one at a time so that their memory is reused."""
    x = channels_last((images - plan.shift) / plan.scale)
    for index, stage in enumerate(plan.stages):
        x = F.max_pool2d(x, 2) if index else x
        for weight, bias in stage.convolutions:
            terms = weight.to(x.dtype), bias.to(x.dtype)
            frozen = wants_gradient([x]) and not wants_gradient(terms)
            x = _FrozenLayer.apply(x, *terms) if frozen else _layer(x, *terms)
        pixels = x.permute(0, 2, 3, 1)
        yield pixels * (length(pixels) + LENGTH_EPSILON).reciprocal()


def _layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return conv2d(x, weight, bias, padding=1).relu_()


class _FrozenLayer(torch.autograd.Function):
    """`conv2d` has a quicker way for small maps, but only where autograd does not follow it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = _layer(x, weight, bias)
        ctx.save_for_backward(y, weight)
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        y, weight = ctx.saved_tensors
        with torch.autocast("cpu", enabled=False):
            masked = torch.ops.aten.threshold_backward(upstream, y, 0)
            return conv2d(masked, weight, padding=1, transposed=True), None, None
