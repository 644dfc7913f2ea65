"""The way back through a layer in PyTorch: its specification, and the product on a CPU.

With h the normalised map and t the gradient there, either norm passes on (t - h mean(t h)) / deviation, and an
instance norm also removes mean(t).
"""

import torch
from torch import Tensor

from stylegan_kernels.backends import runs_plainly_on_cpu
from stylegan_kernels.bands import row_bands
from stylegan_kernels.deferred import inverse_length, wide_dtype
from stylegan_kernels.host_memory import reused_map
from stylegan_kernels.layer.reference import blurred
from stylegan_kernels.layer.reference_adain import MAX_COLUMN, SMALL_MAP, in_columns, map_mean
from stylegan_kernels.layer_gradient.call import GradientCall, LayerGradient, Scaled

Through = tuple[Tensor, Tensor | None, Tensor]  # gradients before the leaky ReLU and at the style; AdaIN's factor


def run(call: GradientCall) -> LayerGradient:
    wide, unit = wide_dtype(call.dtype), call.onward.unit
    raw, onward = call.y.raw.to(wide), call.onward.values.to(wide)
    gain = raw.new_ones(*raw.shape[:2], 1, 1)
    if call.style is not None:
        gain = call.style.to(wide)[:, : raw.shape[1], None, None] + call.options.style_base
    through = _through_instance_norm if call.options.instance_norm else _through_pixels
    values, style, factor = through(raw, onward, gain, call)
    found = [style, _at_weights(values, call) if call.for_weights else None, _at_noise(values, call)]
    if unit is not None:
        found = [None if t is None else t * unit.view(-1, *[1] * (t.ndim - 1)) for t in found]
        # No norm makes a gradient longer than `factor` does, so the kernel knows this before it writes.
        size = (onward * factor).square().mean((1, 2, 3)).sqrt()
        values, unit = values.div_(size.masked_fill(size == 0, 1)[:, None, None, None]), unit * size
    return LayerGradient(Scaled(values.to(call.dtype), unit), *found)


def _through_instance_norm(raw: Tensor, onward: Tensor, gain: Tensor, call: GradientCall) -> Through:
    assert call.y.norm is not None
    (mean, inverse), pixels = call.y.norm.to(raw.dtype)[..., None, None].unbind(1), raw.shape[2] * raw.shape[3]
    is_plain = runs_plainly_on_cpu([raw, onward]) and len(raw) > 0
    if is_plain and pixels * raw.shape[1] < SMALL_MAP and pixels <= MAX_COLUMN:
        return _as_batch_norm(raw, onward, gain, mean, inverse, call)
    if is_plain:
        along, level = _means_in_one_pass(raw, onward, mean, inverse)
    else:
        along, level = _mean(onward * (raw - mean)) * inverse, _mean(onward)
    factor = gain * inverse
    back = -factor * along * inverse
    base, bands = -factor * level - mean * back, row_bands(raw)
    values = torch.empty_like(raw) if len(bands) == 1 else reused_map(raw.shape, raw.dtype)
    for top, bottom in bands:
        x, band = raw[:, :, top:bottom], values[:, :, top:bottom]
        _masked(torch.addcmul(base, x, back, out=band).addcmul_(onward[:, :, top:bottom], factor), x, call, band)
    return values, None if call.style is None else torch.cat([along, level], 1).flatten(1) * pixels, factor


def _as_batch_norm(
    raw: Tensor, onward: Tensor, gain: Tensor, mean: Tensor, inverse: Tensor, call: GradientCall
) -> Through:
    """One call instead of twenty, with each sample's channels side by side."""
    columns = [y.permute(2, 3, 0, 1).reshape(-1, gain.numel()).contiguous() for y in (onward, raw)]
    weight, *norm = (t.flatten().contiguous() for t in (gain, mean, inverse))
    values, *sums = torch.ops.aten.native_batch_norm_backward.default(
        *columns, weight, None, None, *norm, True, 0, [True] * 3
    )
    values = _masked(values.view(*raw.shape[2:], *raw.shape[:2]).permute(2, 3, 0, 1), raw, call, torch.empty_like(raw))
    return values, None if call.style is None else torch.cat([t.view(len(raw), -1) for t in sums], 1), gain * inverse


def _means_in_one_pass(raw: Tensor, onward: Tensor, mean: Tensor, inverse: Tensor) -> tuple[Tensor, ...]:
    """Of the gradient times the normalised map, and of the gradient."""
    (batch, channels, height, width), xs, sums = raw.shape, in_columns(raw), []
    norms = torch.stack([mean, inverse], 1).flatten(2).repeat(1, 1, xs.shape[2] // channels)
    for x, gradient, norm in zip(xs, in_columns(onward), norms, strict=True):
        wanted = [False, True, True]
        sums += torch.ops.aten.native_batch_norm_backward(gradient, x, norm[1], None, None, *norm, True, 0, wanted)[1:]
    return (torch.stack(sums).view(batch, 2, -1, channels, 1, 1).sum(2) / (height * width)).unbind(1)


def _through_pixels(raw: Tensor, onward: Tensor, gain: Tensor, call: GradientCall) -> Through:
    """With a pixel norm, or with none."""
    normed, factor, values = raw, gain, torch.empty_like(raw)
    if call.options.pixel_norm:
        inverse = inverse_length(raw)
        normed, factor = raw * inverse, gain * inverse
    elif call.style is None:
        return _masked(onward, raw, call, values), None, factor
    torch.mul(onward, factor, out=values)
    if call.options.pixel_norm:
        values.addcmul_(normed, (values * normed).mean(1, keepdim=True), value=-1)
    style = None if call.style is None else torch.cat([map_mean(onward * normed), map_mean(onward)], 1)
    return _masked(values, raw, call, values), None if style is None else style * (raw.shape[2] * raw.shape[3]), factor


def _masked(gradient: Tensor, raw: Tensor, call: GradientCall, out: Tensor) -> Tensor:
    return torch.ops.aten.leaky_relu_backward.grad_input(gradient, raw, call.options.slope, True, grad_input=out)


def _at_weights(values: Tensor, call: GradientCall) -> Tensor:
    weakened = call.options.weakens_bias  # by the share of the blur's taps that fall inside the map
    bias = map_mean(values * blurred(values.new_ones(1, 1, *values.shape[2:])) if weakened else values)
    strength = torch.zeros_like(bias) if call.noise is None else map_mean(values * call.noise.to(values.dtype))
    return torch.stack([bias, strength], 1) * (values.shape[2] * values.shape[3])


def _at_noise(values: Tensor, call: GradientCall) -> Tensor | None:
    if call.noise_strength is None:
        return None
    return (values * call.noise_strength.effective(values.dtype).reshape(-1, 1, 1)).sum(1, keepdim=True)


def _mean(x: Tensor) -> Tensor:
    return map_mean(x)[..., None, None]
