"""Instance statistics, the deferred AdaIN and the float16 risk, in PyTorch.

With a secant, the moments have slopes too. That of the variance is the covariance of d and 2x + h d.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stylegan_kernels.backends import runs_plainly_on_cpu
from stylegan_kernels.deferred import UNDERFLOW_FLOOR, Deferred, wide_dtype
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.secant import Pair, inverse_root, times

SMALL_MAP = 2**15  # values of one sample, up to which a CPU is quicker with the whole batch at once
MAX_COLUMN = 2048  # values that batch norm may sum naively

Moments = tuple[Tensor, Tensor]  # biased variances and means, each [points, N, C]


def defer_adain(raws: Sequence[Tensor], moments: Moments | None, call: LayerCall) -> Deferred:
    options, wide = call.options, wide_dtype(call.dtype)
    if not (call.has_affine or call.guarded):
        return call.result(raws, [], call.x.risks, None)
    if call.style is None:
        gain = raws[0].new_ones(raws[0].shape[:2], dtype=wide)
        offset = torch.zeros_like(gain)
    else:
        gain, offset = call.style.to(wide).chunk(2, 1)
        gain = gain + options.style_base
    scale, shift, risks, norm = gain, offset, call.x.risks, None
    if moments is not None:
        variance, mean = moments[0][0], moments[1][0]
        if options.instance_norm:
            inverse = torch.rsqrt(variance + options.epsilon)
            scale, norm = gain * inverse, torch.stack([mean, inverse], 1) if options.keep_norm else None
            shift = torch.addcmul(offset, mean, scale, value=-1)
        if call.guarded:
            own = _risk(variance, mean, gain, offset, scale, call).detach()
            risks = (own + options.risk_growth * call.x.risk())[:, None]
    affines = [(scale, shift)] if call.x.secant is None else [(scale, shift), _affine_slope(gain, moments, call)]
    return call.result(raws, [torch.stack(affine, 1) for affine in affines] if call.has_affine else [], risks, norm)


def _risk(variance: Tensor, mean: Tensor, gain: Tensor, offset: Tensor, scale: Tensor, call: LayerCall) -> Tensor:
    """This layer's own share, [N]."""
    if not call.options.instance_norm:
        size = variance + mean.square()
        errors = UNDERFLOW_FLOOR**2 / (size + call.options.epsilon)
        # A channel that a plain ReLU has silenced is exact.
        return (errors.masked_fill(size == 0, 0) if call.options.slope == 0 else errors).mean(1)
    # Rounding errs in proportion to a value's size, but only its deviation from the mean is signal.
    rounding = 0 if call.split else (mean * scale).square() + offset.square()
    return (rounding + (UNDERFLOW_FLOOR * scale).square()).sum(1) / gain.square().sum(1)


def _affine_slope(gain: Tensor, moments: Moments | None, call: LayerCall) -> Pair:
    assert call.x.secant is not None
    step, zero = call.x.secant.step.to(gain.dtype)[:, None], torch.zeros_like(gain)
    gain_slope, offset_slope = (zero, zero) if call.style_slope is None else call.style_slope.to(gain.dtype).chunk(2, 1)
    if moments is None or not call.options.instance_norm:
        return gain_slope, offset_slope
    variances, means = moments
    norm = inverse_root((variances[0], variances[1]), step, call.options.epsilon)
    scale = times((gain, gain_slope), norm, step)
    return scale[1], offset_slope - times((means[0], means[1]), scale, step)[1]


def measure(raws: Sequence[Tensor], call: LayerCall) -> Moments:
    x = raws[0].to(wide_dtype(call.dtype))
    variance, mean = _moments(x)
    if call.x.secant is None:
        return variance[None], mean[None]
    slope_mean = map_mean(raws[1].to(x.dtype))
    slope, half_step = raws[1] - slope_mean[..., None, None], call.x.secant.step.to(x.dtype)[:, None, None, None] / 2
    variance_slope = 2 * map_mean((x - mean[..., None, None]).addcmul_(slope, half_step) * slope)
    return torch.stack([variance, variance_slope]), torch.stack([mean, slope_mean])


def merge(variances: Tensor, means: Tensor, shares: Tensor, call: LayerCall) -> Moments:
    """The moments of a whole, from those of its parts along the first axis."""
    mean = (means * shares).sum(0)
    changes = means - mean
    spreads = changes.square()
    if call.x.secant is not None:
        pair = changes[:, 0], changes[:, 1]
        spreads = torch.stack(times(pair, pair, call.x.secant.step.to(mean.dtype)[:, None]), 1)
    return ((variances + spreads) * shares).sum(0), mean


def map_mean(y: Tensor) -> Tensor:
    return y.permute(0, 2, 3, 1).mean(2).mean(1)  # unpermuted, a CPU writes across the channels, twenty times slower


def in_columns(y: Tensor) -> Tensor:
    """[N, rows, columns * C], for batch norm's CPU code. It takes one pass but sums naively, so columns are short."""
    batch, channels, height, width = y.shape
    across = math.gcd(height * width, 1 << (height * width // MAX_COLUMN).bit_length())
    across = across if across * MAX_COLUMN >= height * width else width
    return y.permute(0, 2, 3, 1).reshape(batch, -1, across * channels)


def _moments(y: Tensor) -> tuple[Tensor, Tensor]:
    batch, channels, height, width = y.shape
    if batch == 0:
        return y.sum((2, 3)), y.sum((2, 3))
    if not y.is_cpu or torch.compiler.is_compiling():
        return torch.var_mean(y, (2, 3), correction=0)
    # On a CPU, var_mean is ten times slower than either way below.
    if not runs_plainly_on_cpu([y]):
        mean = map_mean(y)
        return map_mean((y - mean[..., None, None]).square_()), mean
    columns = in_columns(y)
    if batch == 1 or channels * height * width <= SMALL_MAP:
        means, variances = torch.batch_norm_update_stats(columns.transpose(0, 1).flatten(1), None, None, 0.0)
    else:
        stats = [torch.batch_norm_update_stats(one, None, None, 0.0) for one in columns]
        means, variances = (torch.cat(part) for part in zip(*stats, strict=True))
    if columns.shape[2] == channels:
        return variances.view(batch, channels), means.view(batch, channels)
    means, variances = means.view(batch, -1, channels), variances.view(batch, -1, channels)
    mean = means.mean(1, keepdim=True)
    change = means - mean
    return variances.addcmul_(change, change).mean(1), mean[:, 0]
