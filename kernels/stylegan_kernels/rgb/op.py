"""The last AdaIN, toRGB and the conversion to bytes, in one pass."""

from torch import Tensor

from stylegan_kernels.checks import check_deferred, check_tensor, check_vector, size_problem
from stylegan_kernels.deferred import Deferred, as_deferred
from stylegan_kernels.op import Op
from stylegan_kernels.rgb import reference
from stylegan_kernels.weights import Weight, as_weight

MAX_KERNEL_COLOURS = 4


def to_rgb(
    x: Deferred | Tensor,
    weight: Weight | Tensor,
    bias: Weight | Tensor,
    *,
    uint8: bool = False,
    backend: str | None = None,
) -> tuple[Tensor, Tensor]:
    """A 1x1 convolution of the real activation, computed in at least float32.

    Args:
        x: [N, C, H, W], or a layer's result.
        weight: [K, C, 1, 1].
        bias: K values.
        uint8: return `to_uint8` of the images.
        backend: "triton" or "reference" to insist on one.

    Returns:
        The images, float [N, K, H, W] or uint8 [N, H, W, K], and each one's float16 risk [N]: that of `x`, or
        infinity where a pixel was not finite. Derivatives of float images go through the reference.
        If `x` has a secant, the images have 2K channels: the colours, then their slopes.
    """
    x, weight, bias = as_deferred(x), as_weight(weight), as_weight(bias)
    check_deferred(x, takes_secant=not uint8)
    check_tensor("weight", weight.view, (None, x.raw.shape[1], 1, 1), x.raw.device)
    if not weight.stored.numel():
        raise ValueError("weight has no outputs")
    check_vector("bias", bias, weight.view.shape[0], x.raw.device)
    return _OP(x, weight, bias, uint8, backend=backend)


def _refusals(x: Deferred, weight: Weight, bias: Weight, uint8: bool) -> dict[str, str | None]:
    (batch, channels, height, width), colours = x.raw.shape, weight.view.shape[0]
    if colours > MAX_KERNEL_COLOURS:
        return {"triton": f"it writes at most {MAX_KERNEL_COLOURS} channels"}
    return {"triton": size_problem(batch, max(channels, colours) * height * width, channels)}


_OP = Op("to_rgb", reference.run, _refusals, list, lambda tensors, *_: (tensors[0], tensors[1]))
