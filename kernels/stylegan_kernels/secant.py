"""Finite differences that are carried through each step, never computed by subtraction.

A pair (x, d) with a step h stands for two points, x and x + h d. Each rule gives the exact pair of its result for any
h, and none subtracts two nearly equal numbers, so the difference keeps its relative precision however small it is.
"""

import torch
from torch import Tensor

from stylegan_kernels.backends import wants_gradient

Pair = tuple[Tensor, Tensor]  # a value and its secant slope


def times(a: Pair, b: Pair, step: Tensor) -> Pair:
    return a[0] * b[0], torch.addcmul(a[0] * b[1], a[1], torch.addcmul(b[0], step, b[1]))


def inverse_root(x: Pair, step: Tensor, epsilon: float) -> Pair:
    """1 / sqrt(x + epsilon), for x that is not negative at either point."""
    near, far = torch.rsqrt(x[0] + epsilon), torch.rsqrt(torch.addcmul(x[0], step, x[1]).clamp_min(0) + epsilon)
    return near, -x[1] * near * far * (near * far / (near + far))


def normalised(x: Pair, step: Tensor, epsilon: float) -> Pair:
    """Each vector along axis 1, scaled to a mean square of one."""
    squares = x[0].square().mean(1, keepdim=True)
    change = (x[1] * torch.addcmul(2 * x[0], step, x[1])).mean(1, keepdim=True)
    return times(x, inverse_root((squares, change), step, epsilon), step)


def leaky_relu_slope(x: Pair, step: Tensor, leak: float) -> Tensor:
    """Where the two points straddle the kink, x / h is no larger than d, so nothing cancels."""
    steps_to_kink = x[0] / step
    if wants_gradient([steps_to_kink, x[1]]):
        relu = torch.maximum(steps_to_kink.clamp_max(0) + x[1], -steps_to_kink.clamp_min(0))
    else:  # the same, in two new maps
        relu = steps_to_kink.clamp_max(0).add_(x[1]).clamp_min_(steps_to_kink.clamp_min_(0).neg_())
    return relu.lerp_(x[1], leak) if leak else relu
