"""The discriminator's fused downsampling layer."""

import torch
from torch import Tensor

from stylegan_kernels.deferred import Deferred, as_deferred
from stylegan_kernels.down import reference
from stylegan_kernels.layer.folding import worthwhile_folding
from stylegan_kernels.layer.op import check_call, flatten, triton_refusal, unflatten
from stylegan_kernels.layer.options import LayerCall, LayerOptions
from stylegan_kernels.op import Op
from stylegan_kernels.weights import Weight, as_weight


def downsample_layer(
    x: Deferred | Tensor,
    weight: Weight | Tensor,
    bias: Weight | Tensor | None = None,
    *,
    blur: bool = True,
    slope: float = 0.2,
    dtype: torch.dtype | None = None,
    guard: bool = True,
    backend: str | None = None,
) -> Deferred:
    """[Blur,] 3x3 convolution, 2x2 mean, bias, leaky ReLU.

    Args:
        x: [N, C, H, W] in any layout (channels-last avoids a copy), or a layer's result.
        weight: [K, C, 3, 3], a zero-padded cross-correlation.
        bias: K values.
        blur: start with the zero-padded [1, 2, 1] filter.
        slope: of the leaky ReLU.
        dtype: as for `synthesis_layer`.
        guard: estimate the float16 risk.
        backend: "cuda", "triton" or "reference" to insist on one.

    Returns:
        The activation [N, K, H // 2, W // 2], with its float16 risk. Derivatives of any order go through the reference.
    """
    x, options = as_deferred(x), LayerOptions(blur=blur, slope=slope, instance_norm=False, guard=guard)
    bias = None if bias is None else as_weight(bias)
    call = LayerCall(x, as_weight(weight), bias, None, None, None, options, dtype or x.raw.dtype, False)
    check_call(call)
    if min(x.raw.shape[2:]) < 2:
        raise ValueError(f"x has shape {list(x.raw.shape)}; downsampling needs at least 2x2 pixels")
    return _OP(call, backend=backend)


def _refusals(call: LayerCall) -> dict[str, str | None]:
    refusal, folds = triton_refusal(call), worthwhile_folding(call, down=True) is not None
    return {"triton": refusal, "cuda": refusal or (None if folds else "it takes only large float16 layers, on Hopper")}


_OP = Op("downsample_layer", reference.run, _refusals, flatten, unflatten)
