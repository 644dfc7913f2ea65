"""The fused synthesis layer."""

import torch
from torch import Tensor

from stylegan_kernels.checks import STORAGE_DTYPES, check_deferred, check_tensor, check_vector, size_problem
from stylegan_kernels.deferred import Deferred, Secant, as_deferred
from stylegan_kernels.layer import reference
from stylegan_kernels.layer.folding import worthwhile_folding
from stylegan_kernels.layer.options import LayerCall, LayerOptions
from stylegan_kernels.library import register_tuples
from stylegan_kernels.op import Op
from stylegan_kernels.weights import Weight, as_weight

# (upsample, input channels, output channels) of the kernels in csrc/
THIN_LAYERS = ((False, 16, 16), (False, 32, 32), (False, 64, 64), (True, 32, 16), (True, 64, 32))
_STYLEGAN = LayerOptions()


def synthesis_layer(
    x: Deferred | Tensor,
    weight: Weight | Tensor | None,
    bias: Weight | Tensor | None = None,
    style: Tensor | None = None,
    noise: Tensor | None = None,
    noise_strength: Weight | Tensor | None = None,
    options: LayerOptions = _STYLEGAN,
    *,
    dtype: torch.dtype | None = None,
    split: bool = False,
    style_slope: Tensor | None = None,
    backend: str | None = None,
) -> Deferred:
    """The previous layer's AdaIN, [upsampling,] 3x3 convolution, [blur,] noise, bias, leaky ReLU, statistics.

    Args:
        x: [N, C, H, W] in any layout (channels-last avoids a copy), or the previous layer's result.
        weight: [K, C, 3, 3], a zero-padded cross-correlation; None skips the convolution.
        bias: K values.
        style: [N, 2K], the scales and then the shifts of this layer's AdaIN.
        noise: [N, 1, H', W'] at the output's size, or [1, 1, H', W'] for the whole batch.
        noise_strength: K values; needed with `noise`.
        dtype: float16, float32 or float64: how the result and the convolution's operands are stored.
            Everything else is computed in at least float32. Defaults to the type of `x`.
        split: with float32, let kernels multiply on tensor cores, each operand as a sum of two float16 terms.
            That is nearly float32's precision but float16's range, so the result has a risk.
        style_slope: [N, 2K], how the style differs at the second point of `x.secant`; by default it does not.
        backend: "cuda", "triton" or "reference" to insist on one.

    Returns:
        The activation with this layer's AdaIN deferred. Pass it on, or call `.activation()`. In float16, a
        sample is trustworthy only if `.risk() <= RISK_LIMIT`. Derivatives of any order go through the reference.
        If `x` has a secant, so has the result; both points get the same noise.
    """
    x = as_deferred(x)
    weight, bias, noise_strength = (None if w is None else as_weight(w) for w in (weight, bias, noise_strength))
    call = LayerCall(x, weight, bias, style, noise, noise_strength, options, dtype or x.raw.dtype, split, style_slope)
    check_call(call, takes_secant=True)
    return _OP(call, backend=backend)


def check_call(call: LayerCall, kernel_size: int = 3, *, takes_secant: bool = False) -> None:
    check_deferred(call.x, takes_secant=takes_secant)
    device = call.x.raw.device
    if call.dtype not in STORAGE_DTYPES:
        raise TypeError(f"dtype is {call.dtype}; expected float16, float32 or float64")
    if call.split and call.dtype != torch.float32:
        raise TypeError(f"split needs dtype float32, not {call.dtype}")
    if not 0 <= call.options.slope <= 1:
        raise ValueError(f"the leaky ReLU's slope is {call.options.slope}; expected 0 to 1")
    if call.weight is not None:
        check_tensor("weight", call.weight.view, (None, call.x.raw.shape[1], kernel_size, kernel_size), device)
    elif call.options.upsample:
        raise ValueError("an upsampling layer needs a weight")
    batch, channels, height, width = call.output_shape
    if not channels:
        raise ValueError("weight has no outputs")
    if call.bias is not None:
        check_vector("bias", call.bias, channels, device)
    if call.style is not None:
        check_tensor("style", call.style, (batch, 2 * channels), device)
    if call.style_slope is not None:
        if call.style is None or call.x.secant is None:
            raise ValueError("style_slope needs a style, and an x with a secant")
        check_tensor("style_slope", call.style_slope, call.style.shape, device)
    if call.noise is not None:
        shared = call.noise.shape[:1] == (1,)
        check_tensor("noise", call.noise, (1 if shared else batch, 1, height, width), device)
        if call.noise_strength is None:
            raise ValueError("noise needs a noise_strength")
        check_vector("noise_strength", call.noise_strength, channels, device)


def triton_refusal(call: LayerCall) -> str | None:
    if call.dtype == torch.float64:
        return "only the reference computes in float64"
    if call.options.pixel_norm and call.options.instance_norm:
        return "no kernel takes the statistics of a pixel norm's result"
    batch, channels, height, width = call.output_shape
    channels = max(channels, call.x.raw.shape[1])
    return size_problem(batch, 3 * channels * (height + 2) * (width + 2), channels)


def _cuda_refusal(call: LayerCall) -> str | None:
    if worthwhile_folding(call, down=False) is not None:
        return None
    if call.x.secant is not None:
        return "it carries no secant"
    if call.dtype != torch.float16 or call.x.raw.dtype != torch.float16:
        return "it reads and writes float16 only"
    if call.weight is None or (call.options.upsample, call.x.raw.shape[1], call.output_shape[1]) not in THIN_LAYERS:
        return "it has no kernel for these widths"
    return None


def _refusals(call: LayerCall) -> dict[str, str | None]:
    refusal = triton_refusal(call)
    return {"triton": refusal, "cuda": refusal or _cuda_refusal(call)}


def flatten(y: Deferred) -> list[Tensor]:
    points: list[Deferred | Secant] = [y] if y.secant is None else [y, y.secant]
    return [
        y.risk()[:, None],
        *[p.raw.permute(0, 2, 3, 1) for p in points],
        *[p.affine for p in points if p.affine is not None],
        *([] if y.norm is None else [y.norm]),
    ]


def unflatten(tensors: list[Tensor], call: LayerCall) -> Deferred:
    points, keeps_norm = call.points, call.options.keeps_norm
    raws = [raw.permute(0, 3, 1, 2) for raw in tensors[1 : 1 + points]]
    affines = tensors[1 + points : len(tensors) - keeps_norm]
    return call.result(raws, affines, tensors[0], tensors[-1] if keeps_norm else None)


register_tuples(LayerCall, LayerOptions)
_OP = Op("synthesis_layer", reference.run, _refusals, flatten, unflatten)
