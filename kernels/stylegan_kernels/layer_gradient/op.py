"""The way back through a layer's AdaIN, norm, leaky ReLU, bias and noise."""

import contextlib

import torch
from torch import Tensor

from stylegan_kernels.checks import check_deferred, check_tensor, check_vector, size_problem
from stylegan_kernels.deferred import Deferred
from stylegan_kernels.layer.options import LayerOptions
from stylegan_kernels.layer_gradient import reference
from stylegan_kernels.layer_gradient.call import GradientCall, LayerGradient, Scaled, as_scaled
from stylegan_kernels.library import register_tuples
from stylegan_kernels.op import Op
from stylegan_kernels.weights import Weight, as_weight

_STYLEGAN = LayerOptions()


def layer_gradient(
    y: Deferred,
    onward: Scaled | Tensor,
    style: Tensor | None = None,
    noise: Tensor | None = None,
    noise_strength: Weight | Tensor | None = None,
    options: LayerOptions = _STYLEGAN,
    *,
    dtype: torch.dtype | None = None,
    for_weights: bool = False,
    backend: str | None = None,
) -> LayerGradient:
    """A loss's gradients inside a layer, from that at its real activation. Autograd does not follow them.

    Args:
        y: the layer's result. With an instance norm, it must have been made with `options.keep_norm`.
        onward: the gradient at `y.activation()`. If it has a unit, so has the result, chosen afresh so that each
            sample's values have an RMS of at most one.
        style, options: as the layer was given them.
        noise: as the layer was given it; only `for_weights` reads it.
        noise_strength: give it to ask for the gradient at the noise.
        dtype: how the gradient at the convolution's result is stored. Defaults to the type of `onward`.
        for_weights: also give the gradients at the bias and the noise strength.
        backend: "triton" or "reference" to insist on one.
    """
    strength = None if noise_strength is None else as_weight(noise_strength)
    onward, noise = as_scaled(onward), noise if for_weights else None
    call = GradientCall(y, onward, style, noise, strength, options, dtype or onward.values.dtype, for_weights)
    _check(call)
    with torch.no_grad() if torch.is_grad_enabled() else contextlib.nullcontext():  # a change would stop a replay
        return _OP(call, backend=backend)


def _check(call: GradientCall) -> None:
    check_deferred(call.y)
    (batch, channels, height, width), device = call.y.raw.shape, call.y.raw.device
    check_tensor("onward.values", call.onward.values, call.y.raw.shape, device)
    if call.onward.unit is not None:
        check_tensor("onward.unit", call.onward.unit, (batch,), device)
    elif call.dtype == torch.float16:
        raise ValueError("a float16 gradient needs a unit")
    if call.options.instance_norm:
        if call.options.pixel_norm:
            raise ValueError("a layer with both norms does not keep what its gradient needs; use autograd")
        if call.y.norm is None:
            raise ValueError("y has no norm: make it with options.keep_norm")
        check_tensor("y.norm", call.y.norm, (batch, 2, channels), device)
    if call.style is not None:
        check_tensor("style", call.style, (batch, 2 * channels), device)
    if call.noise is not None:
        check_tensor("noise", call.noise, (1 if call.noise.shape[:1] == (1,) else batch, 1, height, width), device)
    if call.noise_strength is not None:
        check_vector("noise_strength", call.noise_strength, channels, device)


def _refusals(call: GradientCall) -> dict[str, str | None]:
    if call.dtype == torch.float64:
        return {"triton": "only the reference computes in float64"}
    batch, channels, height, width = call.y.raw.shape
    return {"triton": size_problem(batch, channels * height * width, channels)}


def _flatten(found: LayerGradient) -> list[Tensor]:
    return [t for t in (found.product.values.permute(0, 2, 3, 1), found.product.unit, *found[1:]) if t is not None]


def _unflatten(tensors: list[Tensor], call: GradientCall) -> LayerGradient:
    present = call.onward.unit is not None, call.style is not None, call.for_weights, call.noise_strength is not None
    rest = iter(tensors[1:])
    unit, style, weights, noise = [next(rest) if there else None for there in present]
    return LayerGradient(Scaled(tensors[0].permute(0, 3, 1, 2), unit), style, weights, noise)


register_tuples(GradientCall, Scaled)
_OP = Op("layer_gradient", reference.run, _refusals, _flatten, _unflatten)
