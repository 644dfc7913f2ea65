"""The feature gradient in PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.bands import in_bands
from stylegan_kernels.deferred import Deferred
from stylegan_kernels.distance.reference import LENGTH_EPSILON, TINY, Points, length
from stylegan_kernels.weights import Weight


def run(x: Deferred, onward: Tensor | None, weight: Weight | None, upstream: Tensor | None, far: bool) -> Tensor:
    def band(top: int, bottom: int) -> list[Tensor]:
        factor = 1 if weight is None else 2  # where a stage ends, `onward` is at the pooled map
        later = None if onward is None else onward[:, :, top // factor : bottom // factor]
        pull = None if upstream is None else upstream[:, top:bottom]
        return [_gradient(x.window(slice(top, bottom)), later, weight, pull, far)]

    return in_bands(band, x.raw)[0]


def _gradient(x: Deferred, onward: Tensor | None, weight: Weight | None, upstream: Tensor | None, far: bool) -> Tensor:
    points = Points.of(x)
    point = points.far() if far else points.near
    features, gradient = point.permute(0, 3, 1, 2), None if onward is None else onward.to(point.dtype)
    if weight is not None and upstream is not None:
        pull, size = points.turn() * weight.effective(point.dtype).flatten(), length(point)
        radial = (pull * point).sum(3, keepdim=True) / (size * (size + LENGTH_EPSILON)).clamp_min(TINY)
        scale = upstream.to(point.dtype)[..., None] * (2 if far else -2) / (size + LENGTH_EPSILON)
        own = torch.addcmul(pull, point, -radial).mul_(scale).permute(0, 3, 1, 2)
        gradient = own if gradient is None else own.add_(_unpool(gradient, features))
    return torch.ops.aten.threshold_backward(gradient, features, 0).to(x.raw.dtype)


def _unpool(gradient: Tensor, features: Tensor) -> Tensor:
    """`F.max_unpool2d` would do, but refuses to run when deterministic algorithms are asked for."""
    _, winners = F.max_pool2d_with_indices(features, [2, 2])
    return torch.ops.aten.max_pool2d_with_indices_backward(gradient, features, 2, 2, 0, 1, False, winners)
