"""A chain of ops, declared link by link so that it can be run forwards and then walked back."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.models.plan import Arithmetic
from stylegan_kernels import Deferred, LayerOptions, Weight, downsample_layer, from_rgb, synthesis_layer, to_rgb

LAYER, DOWN, FROM_RGB = "layer", "down", "from_rgb"  # these end in a leaky ReLU
TO_RGB, POOL, CENTRE = "to_rgb", "pool", "centre"

LINEAR = LayerOptions(slope=1.0, instance_norm=False)


class Link(NamedTuple):
    """One op, with all of its arguments but the activation."""

    kind: str
    arithmetic: Arithmetic
    options: LayerOptions = LINEAR
    weight: Weight | None = None
    bias: Weight | None = None
    noise_strength: Weight | None = None
    style: Tensor | None = None
    noise: Tensor | None = None

    def apply(self, x: Deferred, style_slope: Tensor | None = None) -> Deferred:
        kind, (dtype, split), options, weight, bias, strength, style, noise = self
        if kind == LAYER:
            terms = weight, bias, style, noise, strength
            return synthesis_layer(x, *terms, options, dtype=dtype, split=split, style_slope=style_slope)
        if kind == POOL:
            return Deferred(F.avg_pool2d(x.raw, 2), risks=x.risks)
        if kind == CENTRE:
            return _less_first_pixel(x)
        assert weight is not None
        if kind == TO_RGB:
            images, risk = to_rgb(x, weight, x.raw.new_zeros(len(weight.view)) if bias is None else bias)
            return Deferred(images, risks=risk[:, None])
        slope, guard = options.slope, options.guard
        if kind == FROM_RGB:
            return from_rgb(x.raw, weight, bias, slope=slope, dtype=dtype, guard=guard)
        return downsample_layer(x, weight, bias, blur=options.blur, slope=slope, dtype=dtype, guard=guard)

    def keeping_norm(self) -> "Link":
        return self._replace(options=self.options._replace(keep_norm=True))

    @property
    def settings(self) -> Hashable:
        """Whatever is not a tensor."""
        return *self[:3], *[weight and weight[1:] for weight in (self.weight, self.bias, self.noise_strength)]

    def tensors(self) -> list[Tensor | None]:
        """In the order of the fields."""
        weights = self.weight, self.bias, self.noise_strength
        return [*[None if weight is None else weight.stored for weight in weights], self.style, self.noise]

    def with_tensors(self, tensors: Sequence[Tensor | None]) -> "Link":
        weight, bias, strength = (
            None if old is None or stored is None else old._replace(stored=stored)
            for old, stored in zip((self.weight, self.bias, self.noise_strength), tensors[:3], strict=True)
        )
        return Link(self.kind, self.arithmetic, self.options, weight, bias, strength, tensors[3], tensors[4])


def apply_links(links: Sequence[Link], x: Deferred) -> Deferred:
    for link in links:
        x = link.apply(x)
    return x


def _less_first_pixel(x: Deferred) -> Deferred:
    maps = x.activations()
    secant = None if x.secant is None else x.secant._replace(raw=maps[1])
    return Deferred(maps[0] - maps[0][:, :, :1, :1], secant=secant)
