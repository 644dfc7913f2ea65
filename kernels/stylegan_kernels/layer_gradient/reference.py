"""The way back through a layer in PyTorch: its specification, and the product on a CPU.

With h the normalised map and t the gradient there, either norm passes on (t - h mean(t h)) / deviation, and an
instance norm also removes mean(t).
"""

import torch
from torch import Tensor

from stylegan_kernels.deferred import inverse_length, wide_dtype
from stylegan_kernels.layer.reference import blur_cover
from stylegan_kernels.layer.reference_adain import map_mean
from stylegan_kernels.layer_gradient.call import GradientCall, LayerGradient, Scaled


def run(call: GradientCall) -> LayerGradient:
    wide, unit = wide_dtype(call.dtype), call.onward.unit
    raw, onward = call.y.raw.to(wide), call.onward.values.to(wide)
    values, style, factor = _through_norm(raw, onward, call)
    torch.ops.aten.leaky_relu_backward.grad_input(values, raw, call.options.slope, True, grad_input=values)
    found = [style, _at_weights(values, call) if call.for_weights else None, _at_noise(values, call)]
    if unit is not None:
        found = [None if t is None else t * unit.view(-1, *[1] * (t.ndim - 1)) for t in found]
        # No norm makes a gradient longer than `factor` does, so the kernel knows this before it writes.
        size = (onward * factor).square().mean((1, 2, 3)).sqrt()
        values, unit = values.div_(size.masked_fill(size == 0, 1)[:, None, None, None]), unit * size
    return LayerGradient(Scaled(values.to(call.dtype), unit), *found)


def _through_norm(raw: Tensor, onward: Tensor, call: GradientCall) -> tuple[Tensor, Tensor | None, Tensor]:
    """The gradients at `raw`, as a new tensor, and at the style; and the factor from `raw` to the activation."""
    options, (batch, channels, height, width) = call.options, raw.shape
    gain = raw.new_ones(batch, channels, 1, 1)
    if call.style is not None:
        gain = call.style.to(raw.dtype)[:, :channels, None, None] + options.style_base
    if options.instance_norm:
        assert call.y.norm is not None
        mean, inverse = call.y.norm.to(raw.dtype)[..., None, None].unbind(1)
        centred, factor = raw - mean, gain * inverse
        along, level = _mean(onward * centred) * inverse, _mean(onward)
        values = centred.mul_(-factor * along * inverse).addcmul_(onward, factor).sub_(factor * level)
    else:
        inverse = inverse_length(raw) if options.pixel_norm else raw.new_ones(())
        normed, factor = raw * inverse if options.pixel_norm else raw, gain * inverse
        values = torch.mul(onward, factor, out=torch.empty_like(raw))
        if options.pixel_norm:
            values.addcmul_(normed, (values * normed).mean(1, keepdim=True), value=-1)
        if call.style is not None:
            along, level = _mean(onward * normed), _mean(onward)
    return values, None if call.style is None else torch.cat([along, level], 1).flatten(1) * (height * width), factor


def _at_weights(values: Tensor, call: GradientCall) -> Tensor:
    bias = map_mean(values * blur_cover(values) if call.weakens_bias else values)
    strength = torch.zeros_like(bias) if call.noise is None else map_mean(values * call.noise.to(values.dtype))
    return torch.stack([bias, strength], 1) * (values.shape[2] * values.shape[3])


def _at_noise(values: Tensor, call: GradientCall) -> Tensor | None:
    if call.noise_strength is None:
        return None
    return (values * call.noise_strength.effective(values.dtype).reshape(-1, 1, 1)).sum(1, keepdim=True)


def _mean(x: Tensor) -> Tensor:
    return map_mean(x)[..., None, None]
