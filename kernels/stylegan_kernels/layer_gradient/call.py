"""What the way back through a layer takes and gives."""

from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_kernels.backends import wants_gradient
from stylegan_kernels.deferred import Deferred
from stylegan_kernels.layer.options import LayerOptions
from stylegan_kernels.weights import Weight


class Scaled(NamedTuple):
    """Stands for `values * unit`. With a unit for each sample, float16 holds a gradient of any size."""

    values: Tensor  # [N, C, H, W]
    unit: Tensor | None = None  # [N], float32

    def real(self, dtype: torch.dtype) -> Tensor:
        if self.unit is None:
            return self.values.to(dtype)
        unit = self.unit[:, None, None, None]
        if wants_gradient(self):
            return (self.values * unit).to(dtype)
        return torch.mul(self.values, unit, out=torch.empty_like(self.values, dtype=dtype))


def as_scaled(gradient: Scaled | Tensor) -> Scaled:
    return gradient if isinstance(gradient, Scaled) else Scaled(gradient)


class GradientCall(NamedTuple):
    """The checked arguments of `layer_gradient`, as every backend takes them."""

    y: Deferred
    onward: Scaled
    style: Tensor | None
    noise: Tensor | None
    noise_strength: Weight | None
    options: LayerOptions
    dtype: torch.dtype
    for_weights: bool


class LayerGradient(NamedTuple):
    """Each has a row for every sample. A gradient that was not asked for is None."""

    product: Scaled  # at the convolution's result, after any blur
    style: Tensor | None  # [N, 2K]
    weights: Tensor | None  # [N, 2, K]: at the effective bias and noise strength
    noise: Tensor | None  # [N, 1, H, W]
