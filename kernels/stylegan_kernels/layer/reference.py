"""The synthesis layer in PyTorch: its specification, its gradient, and the product on a CPU.

It rounds where the kernels round. Epilogues work in place, because on a CPU a new map costs more in page
faults than a pass over it.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.backends import tensors_in, wants_gradient
from stylegan_kernels.deferred import UNDERFLOW_FLOOR, Deferred, pixel_norm, wide_dtype
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.strict import conv2d
from stylegan_kernels.weights import Weight

Moments = tuple[Tensor, Tensor]  # each map's biased variance and its mean, [N, C]

# On a CPU, a map with more values than this is made in bands of rows. Its intermediates then stay in the cache,
# and in memory that the allocator reuses.
BAND_VALUES = 2**20
MIN_BAND_ROWS = 32  # of the input; each band computes two more


def run(call: LayerCall) -> Deferred:
    batch, channels, height, width = call.output_shape
    factor = 1 + call.options.upsample
    band_rows = factor * max(MIN_BAND_ROWS, BAND_VALUES // max(1, batch * channels * width * factor))
    if _runs_plainly_on_cpu(call) and height > 2 * band_rows:
        raw, moments = _in_bands(call, band_rows)
    else:
        raw = _band(call, 0, height)
        moments = _moments(raw) if call.needs_moments else None
    affine, risks = _defer_adain(moments, call)
    return Deferred(raw, affine, call.options.defers_pixel_norm, risks)


def _runs_plainly_on_cpu(call: LayerCall) -> bool:
    recorded = torch.compiler.is_compiling() or torch.jit.is_tracing() or wants_gradient(tensors_in(call))
    return call.x.raw.device.type == "cpu" and not recorded


def _in_bands(call: LayerCall, band_rows: int) -> tuple[Tensor, Moments | None]:
    batch, channels, height, width = call.output_shape
    # Unlike PyTorch, NumPy asks the system for huge pages, which are several times cheaper to touch first.
    memory = torch.from_numpy(np.empty((batch, height, width, channels * call.dtype.itemsize), np.uint8))
    raw, parts = memory.view(call.dtype).permute(0, 3, 1, 2), []
    for top in range(0, height, band_rows):
        band = _band(call, top, min(top + band_rows, height))
        raw[:, :, top : top + band_rows] = band
        if call.needs_moments:
            variance, mean = _moments(band)
            parts.append(torch.stack([variance, mean, torch.full_like(mean, band.shape[2] / height)]))
    return raw, _merge(*torch.stack(parts, 1)) if parts else None


def _band(call: LayerCall, top: int, bottom: int) -> Tensor:
    """Rows `top` to `bottom` of the raw result."""
    options, wide, factor = call.options, wide_dtype(call.dtype), 1 + call.options.upsample
    # One more row of input on each side covers the reach of the convolution and the blur together.
    first = max(top // factor - 1, 0)
    x = call.x._replace(raw=call.x.raw[:, :, first : bottom // factor + 1])
    y = _convolve(call._replace(x=x))
    if call.bias is not None and options.blurs and options.bias_before_blur:
        y.addcmul_(_blur(torch.ones_like(y[:1, :1])), _per_channel(call.bias, wide))
    elif call.bias is not None:
        y.add_(_per_channel(call.bias, wide))
    if y.shape[2] > bottom - top:
        y = y[:, :, top - first * factor : bottom - first * factor]
    if call.noise is not None and call.noise_strength is not None:
        y.addcmul_(call.noise[:, :, top:bottom].to(wide), _per_channel(call.noise_strength, wide))
    y = F.leaky_relu_(y, options.slope)
    return (pixel_norm(y) if options.pixel_norm and options.instance_norm else y).to(call.dtype)


def _per_channel(vector: Weight, dtype: torch.dtype) -> Tensor:
    return vector.effective(dtype).reshape(-1, 1, 1)


def _convolve(call: LayerCall) -> Tensor:
    """Always a new tensor."""
    weight, wide = call.weight, wide_dtype(call.dtype)
    if weight is None:
        return call.x.activation().to(wide).contiguous(memory_format=torch.channels_last)
    if call.dtype == wide:
        # Scaling the input spares a copy of the weights, which are the larger of the two in early layers.
        x, kernel = call.x.activation(weight.gain).to(wide), weight.view.to(wide)
    else:
        x = call.x.activation().to(call.dtype).to(wide)
        kernel = (weight.view.to(wide) * weight.gain).to(call.dtype).to(wide)
    x = x.contiguous(memory_format=torch.channels_last)
    if weight.flip != call.options.upsample:
        kernel = kernel.flip(2, 3)
    if not call.options.upsample:
        return conv2d(x, kernel, padding=1)
    # conv(up(x)) is a stride-2 transposed convolution with the kernel flipped, then a 2x2 box sum:
    # nine products for each input pixel instead of thirty-six.
    y = filter_channels(conv2d(x, kernel.transpose(0, 1), stride=2, transposed=True), (1, 1), padding=0)
    return _blur(y) if call.options.blur else y


def _blur(x: Tensor) -> Tensor:
    return filter_channels(x, (0.25, 0.5, 0.25), padding=1)


def filter_channels(x: Tensor, taps: tuple[float, ...], padding: int) -> Tensor:
    """The same separable filter on every channel."""
    line = torch.stack([x.new_full((), tap) for tap in taps])  # no host copy, which a CUDA graph would refuse
    kernel = torch.outer(line, line).repeat(x.shape[1], 1, 1, 1)
    return conv2d(x, kernel, padding=padding, groups=x.shape[1])


def _defer_adain(moments: Moments | None, call: LayerCall) -> tuple[Tensor | None, Tensor | None]:
    """AdaIN as a scale and a shift, and the float16 risk so far."""
    options, wide = call.options, wide_dtype(call.dtype)
    if call.style is None:
        gain = call.x.raw.new_ones(call.output_shape[:2], dtype=wide)
        offset = torch.zeros_like(gain)
    else:
        gain, offset = call.style.to(wide).chunk(2, 1)
        gain = gain + options.style_base
    if moments is None:
        return torch.stack([gain, offset], 1) if call.has_affine else None, call.x.risks
    variance, mean = moments
    if options.instance_norm:
        scale = gain * torch.rsqrt(variance + options.epsilon)
        affine = torch.stack([scale, offset - mean * scale], 1)
    else:
        affine = torch.stack([gain, offset], 1)
    if not call.guarded:
        return affine, call.x.risks
    if options.instance_norm:
        # Rounding errs in proportion to a value's size, but only its deviation from the mean is signal.
        rounding = 0 if call.split else (mean * scale).square() + offset.square()
        error = rounding + (UNDERFLOW_FLOOR * scale).square()
        risk = error.sum(1, keepdim=True) / gain.square().sum(1, keepdim=True)
    else:
        risk = (UNDERFLOW_FLOOR**2 / (variance + mean.square() + options.epsilon)).mean(1, keepdim=True)
    return affine if call.has_affine else None, risk.detach() + options.risk_growth * call.x.risk()[:, None]


def _moments(y: Tensor) -> Moments:
    y = y.to(wide_dtype(y.dtype))
    batch, channels, height, width = y.shape
    if batch == 0:
        return y.sum((2, 3)), y.sum((2, 3))
    if y.device.type != "cpu" or y.requires_grad or torch.compiler.is_compiling() or height * width < 1024:
        return torch.var_mean(y, (2, 3), correction=0)
    # On a CPU, batch norm's statistics are ten times faster than var_mean. It sums naively, so it is given
    # one column of pixels at a time, and the columns are merged here.
    columns = y.permute(0, 2, 3, 1).reshape(batch, height, width * channels)
    stats = torch.stack([torch.stack(torch.batch_norm_update_stats(sample, None, None, 0.0)) for sample in columns])
    means, variances = stats.view(batch, 2, width, channels).permute(1, 2, 0, 3)
    return _merge(variances, means, 1 / width)


def _merge(variances: Tensor, means: Tensor, shares: Tensor | float) -> Moments:
    """The moments of a whole, from those of its parts along the first axis."""
    mean = (means * shares).sum(0)
    return ((variances + (means - mean).square()) * shares).sum(0), mean
