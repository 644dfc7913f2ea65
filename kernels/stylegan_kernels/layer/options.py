"""What a synthesis layer is given."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_kernels.deferred import RISK_GROWTH, Deferred, Secant
from stylegan_kernels.weights import Weight


class LayerOptions(NamedTuple):
    """The defaults are StyleGAN's."""

    upsample: bool = False  # nearest-neighbour doubling before the convolution
    blur: bool = True  # [1, 2, 1] filter after an upsampling convolution
    bias_before_blur: bool = False  # the blur's zero padding then weakens the bias at the border
    slope: float = 0.2  # of the leaky ReLU
    pixel_norm: bool = False
    instance_norm: bool = True
    epsilon: float = 1e-8  # of the instance norm
    style_base: float = 1.0  # added to the style's scale
    guard: bool = True  # estimate the float16 risk; weights that are known to be safe can spare its statistics
    keep_norm: bool = False  # give the result the instance norm's statistics, which `layer_gradient` needs

    @property
    def blurs(self) -> bool:
        return self.upsample and self.blur

    @property
    def weakens_bias(self) -> bool:
        return self.blurs and self.bias_before_blur

    @property
    def defers_pixel_norm(self) -> bool:
        """An instance norm needs the pixel norm's result at once."""
        return self.pixel_norm and not self.instance_norm

    @property
    def keeps_norm(self) -> bool:
        return self.keep_norm and self.instance_norm

    @property
    def risk_growth(self) -> float:
        return RISK_GROWTH if self.instance_norm else 1.0


class LayerCall(NamedTuple):
    """The checked arguments of `synthesis_layer`, as every backend takes them."""

    x: Deferred
    weight: Weight | None
    bias: Weight | None
    style: Tensor | None
    noise: Tensor | None
    noise_strength: Weight | None
    options: LayerOptions
    dtype: torch.dtype
    split: bool
    style_slope: Tensor | None = None  # only with a style and a secant; None is zero

    @property
    def guarded(self) -> bool:
        """Whether the result needs a risk, because something passes through float16."""
        return self.options.guard and ((self.split and self.weight is not None) or self.dtype == torch.float16)

    @property
    def points(self) -> int:
        return 1 if self.x.secant is None else 2

    @property
    def needs_moments(self) -> bool:
        return self.options.instance_norm or self.guarded

    @property
    def has_affine(self) -> bool:
        return self.style is not None or self.options.instance_norm

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        batch, channels, height, width = self.x.raw.shape
        factor = 2 if self.options.upsample else 1
        return batch, channels if self.weight is None else self.weight.view.shape[0], height * factor, width * factor

    def result(
        self, raws: Sequence[Tensor], affines: Sequence[Tensor], risks: Tensor | None, norm: Tensor | None
    ) -> Deferred:
        """Each sequence holds the value and, if there is a secant, the slope. `affines` may be empty."""
        secant = None if self.x.secant is None else Secant(self.x.secant.step, raws[1], affines[1] if affines else None)
        return Deferred(raws[0], affines[0] if affines else None, self.options.defers_pixel_norm, risks, secant, norm)
