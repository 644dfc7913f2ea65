"""The discriminator's first layer: from images to a channels-last activation, in one pass."""

import torch
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.from_rgb import reference
from stylegan_kernels.layer.op import check_call, flatten, triton_refusal, unflatten
from stylegan_kernels.layer.options import LayerCall, LayerOptions
from stylegan_kernels.op import Op
from stylegan_kernels.weights import Weight, as_weight


def from_rgb(
    images: Tensor,
    weight: Weight | Tensor,
    bias: Weight | Tensor | None = None,
    *,
    slope: float = 0.2,
    dtype: torch.dtype | None = None,
    guard: bool = True,
    backend: str | None = None,
) -> Deferred:
    """1x1 convolution, bias and leaky ReLU, computed in at least float32.

    Args:
        images: [N, C, H, W] in any layout.
        weight: [K, C, 1, 1].
        bias: K values.
        slope: of the leaky ReLU; 1 leaves the result linear.
        dtype: float16, float32 or float64: how the result is stored. Defaults to the type of `images`.
        guard: estimate the float16 risk.
        backend: "triton" or "reference" to insist on one.

    Returns:
        The activation [N, K, H, W], with its float16 risk. Derivatives of any order go through the reference.
    """
    options, bias = (
        LayerOptions(slope=slope, instance_norm=False, guard=guard),
        None if bias is None else as_weight(bias),
    )
    call = LayerCall(Deferred(images), as_weight(weight), bias, None, None, None, options, dtype or images.dtype, False)
    check_call(call, kernel_size=1)
    return _OP(call, backend=backend)


_OP = Op("from_rgb", reference.run, lambda call: {"triton": triton_refusal(call)}, flatten, unflatten)
