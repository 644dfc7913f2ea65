"""The rules of secant.py, in Triton. Each returns only the slope, unless it says otherwise."""

import triton
import triton.language as tl


@triton.jit
def times_slope(a: tl.tensor, a_slope: tl.tensor, b: tl.tensor, b_slope: tl.tensor, step: tl.tensor) -> tl.tensor:
    return a * b_slope + a_slope * (b + step * b_slope)


@triton.jit
def inverse_root(x: tl.tensor, slope: tl.tensor, step: tl.tensor, epsilon: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The value and the slope."""
    near, far = tl.rsqrt(x + epsilon), tl.rsqrt(tl.maximum(x + step * slope, 0.0) + epsilon)
    return near, -slope * near * far * (near * far / (near + far))


@triton.jit
def leaky_relu_slope(x: tl.tensor, slope: tl.tensor, step: tl.tensor, leak: tl.tensor) -> tl.tensor:
    steps_to_kink = x * (1.0 / step)
    relu = tl.maximum(slope + tl.minimum(steps_to_kink, 0.0), -tl.maximum(steps_to_kink, 0.0))
    return relu + leak * (slope - relu)  # which also keeps a NaN that the maximum dropped
