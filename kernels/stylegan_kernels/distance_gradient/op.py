"""The way back through a ReLU and whatever read its result: a convolution, or the feature distance and its pooling."""

from torch import Tensor

from stylegan_kernels.checks import check_tensor, check_vector
from stylegan_kernels.deferred import Deferred
from stylegan_kernels.distance.op import check_pair, refusals
from stylegan_kernels.distance_gradient import reference
from stylegan_kernels.op import Op
from stylegan_kernels.weights import Weight, as_weight


def feature_gradient(
    x: Deferred,
    onward: Tensor | None,
    weight: Weight | Tensor | None = None,
    upstream: Tensor | None = None,
    *,
    far: bool = False,
    backend: str | None = None,
) -> Tensor:
    """The gradient of a loss at the input of the ReLU that made `x`, at one of its two points.

    Args:
        x: the ReLU's result, as `feature_distance` takes it.
        onward: the gradient at `x` or, with a `weight`, at its 2x2 maximum; there it may be None.
        weight: that of the `feature_distance` that read `x`, if one did.
        upstream: [N, H, W], needed with `weight`. The loss gains `upstream * step * distances`, which keeps
            the gradient as large as a slope.
        far: at the second point, not the first.
        backend: "triton" or "reference" to insist on one.

    Returns:
        [N, C, H, W], channels-last, of the type of `x`. Of equal maxima, the first gets the gradient.
    """
    weight = None if weight is None else as_weight(weight)
    if (weight is None) != (upstream is None) or (weight is None and onward is None):
        raise ValueError("give a weight and an upstream gradient, or an onward gradient, or all three")
    check_pair(x, weight is not None and onward is not None)
    (batch, channels, height, width), device = x.raw.shape, x.raw.device
    if weight is not None and upstream is not None:
        check_vector("weight", weight, channels, device)
        check_tensor("upstream", upstream, (batch, height, width), device)
        height, width = height // 2, width // 2
    if onward is not None:
        check_tensor("onward", onward, (batch, channels, height, width), device)
    return _OP(x, onward, weight, upstream, far, backend=backend)


_OP = Op(
    "feature_gradient",
    reference.run,
    refusals,
    lambda gradient: [gradient.permute(0, 2, 3, 1)],
    lambda tensors, *_: tensors[0].permute(0, 3, 1, 2),
)
