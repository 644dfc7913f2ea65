"""LPIPS's distance between the two points of a feature map, and the pooling that follows it, in one pass."""

from torch import Tensor

from stylegan_kernels.checks import STORAGE_DTYPES, check_deferred, check_vector, size_problem
from stylegan_kernels.deferred import Deferred, Secant
from stylegan_kernels.distance import reference
from stylegan_kernels.op import Op
from stylegan_kernels.weights import Weight, as_weight

Measured = tuple[Tensor, Deferred | None]


def feature_distance(
    x: Deferred, weight: Weight | Tensor, *, pool: bool = False, backend: str | None = None
) -> Measured:
    """At each pixel: scale both points' channels to unit length, subtract, square, weight and sum.

    Args:
        x: [N, C, H, W] with a secant and nothing deferred. If its steps are powers of two, a unit that a ReLU
            zeroed at the second point is exactly zero there; else it is rounding noise, which this op would normalise.
        weight: C values.
        pool: also take the 2x2 maximum of both points. An odd last row or column is left out of it.
        backend: "triton" or "reference" to insist on one.

    Returns:
        The distances [N, H, W] over the step squared, in at least float32, and the pooled pair or None.
        Derivatives of any order go through the reference; `feature_gradient` is the fast way to the first.
    """
    weight = as_weight(weight)
    check_pair(x, pool)
    check_vector("weight", weight, x.raw.shape[1], x.raw.device)
    return _OP(x, weight, pool, backend=backend)


def check_pair(x: Deferred, pooled: bool) -> None:
    check_deferred(x, takes_secant=True)
    if x.secant is None or x.affine is not None or x.pixel_norm:
        raise ValueError("x must have a secant, and no deferred norm")
    if x.raw.dtype not in STORAGE_DTYPES:
        raise TypeError(f"x is {x.raw.dtype}; expected float16, float32 or float64")
    if pooled and min(x.raw.shape[2:]) < 2:
        raise ValueError(f"x has shape {list(x.raw.shape)}; pooling needs at least 2x2 pixels")


def refusals(x: Deferred, *_: object) -> dict[str, str | None]:
    batch, channels, height, width = x.raw.shape
    return {"triton": size_problem(batch, channels * (height + 2) * (width + 2), channels)}


def _flatten(measured: Measured) -> list[Tensor]:
    distances, pooled = measured
    if pooled is None or pooled.secant is None:
        return [distances]
    return [distances, pooled.raw.permute(0, 2, 3, 1), pooled.secant.raw.permute(0, 2, 3, 1)]


def _unflatten(tensors: list[Tensor], x: Deferred, weight: Weight, pool: bool) -> Measured:
    if not pool or x.secant is None:
        return tensors[0], None
    value, slope = [raw.permute(0, 3, 1, 2) for raw in tensors[1:]]
    return tensors[0], Deferred(value, risks=x.risks, secant=Secant(x.secant.step, slope))


_OP = Op("feature_distance", reference.run, refusals, _flatten, _unflatten)
