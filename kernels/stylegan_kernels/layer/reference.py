"""The synthesis layer in PyTorch: its specification, its gradient, and the product on a CPU.

It rounds where the kernels round. Epilogues work in place, because on a CPU a new map costs more in page
faults than a pass over it. A list of maps holds the values and, if there is a secant, the slopes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.backends import tensors_in, wants_gradient
from stylegan_kernels.deferred import PIXEL_NORM_EPSILON, Deferred, pixel_norm, wide_dtype
from stylegan_kernels.host_memory import reused_empty
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.layer.reference_adain import Moments, defer_adain, measure, merge
from stylegan_kernels.secant import leaky_relu_slope, normalised
from stylegan_kernels.strict import conv2d
from stylegan_kernels.weights import Weight

# On a CPU, a map with more values than this is made in bands of rows. Its intermediates then stay in the cache,
# and in memory that the allocator reuses.
BAND_VALUES = 2**20
MIN_BAND_ROWS = 32  # of the input; each band computes two more


def run(call: LayerCall) -> Deferred:
    batch, channels, height, width = call.output_shape
    factor = 1 + call.options.upsample
    band_rows = factor * max(MIN_BAND_ROWS, BAND_VALUES // max(1, batch * channels * width * factor))
    if height > 2 * MIN_BAND_ROWS and runs_plainly_on_cpu(call) and height > 2 * band_rows:
        return defer_adain(*_in_bands(call, band_rows), call)
    raws = _band(call, 0, height)
    return defer_adain(raws, measure(raws, call) if call.needs_moments else None, call)


def runs_plainly_on_cpu(call: LayerCall) -> bool:
    recorded = torch.compiler.is_compiling() or torch.jit.is_tracing() or wants_gradient(tensors_in(call))
    return call.x.raw.device.type == "cpu" and not recorded


def _in_bands(call: LayerCall, band_rows: int) -> tuple[list[Tensor], Moments | None]:
    batch, channels, height, width = call.output_shape
    raws = [reused_empty((batch, height, width, channels), call.dtype).permute(0, 3, 1, 2) for _ in range(call.points)]
    parts = []
    for top in range(0, height, band_rows):
        bands = _band(call, top, min(top + band_rows, height))
        for raw, band in zip(raws, bands, strict=True):
            raw[:, :, top : top + band_rows] = band
        if call.needs_moments:
            variance, mean = measure(bands, call)
            parts.append(torch.stack([variance, mean, torch.full_like(mean, bands[0].shape[2] / height)]))
    if not parts:
        return raws, None
    variances, means, shares = torch.stack(parts, 1)
    return raws, merge(variances, means, shares, call)


def _band(call: LayerCall, top: int, bottom: int) -> list[Tensor]:
    """Rows `top` to `bottom` of the raw result."""
    options, wide, factor = call.options, wide_dtype(call.dtype), 1 + call.options.upsample
    # One more row of input on each side covers the reach of the convolution and the blur together.
    first = max(top // factor - 1, 0)
    whole = bottom - top == factor * call.x.raw.shape[2]
    maps = _convolve(call.x if whole else call.x.window(slice(first, bottom // factor + 1)), call)
    if call.bias is not None and options.weakens_bias:
        maps[0].addcmul_(blur_cover(maps[0]), _per_channel(call.bias, wide))
    elif call.bias is not None:
        maps[0].add_(_per_channel(call.bias, wide))
    if maps[0].shape[2] > bottom - top:
        maps = [y[:, :, top - first * factor : bottom - first * factor] for y in maps]
    if call.noise is not None and call.noise_strength is not None:
        maps[0].addcmul_(call.noise[:, :, top:bottom].to(wide), _per_channel(call.noise_strength, wide))
    return [y.to(call.dtype) for y in _activate(maps, call)]


def _activate(maps: list[Tensor], call: LayerCall) -> list[Tensor]:
    leak, both_norms = call.options.slope, call.options.pixel_norm and call.options.instance_norm
    if call.x.secant is None:
        y = F.leaky_relu_(maps[0], leak)
        return [pixel_norm(y) if both_norms else y]
    step = call.x.secant.step.to(maps[0].dtype)[:, None, None, None]
    slope = leaky_relu_slope((maps[0], maps[1]), step, leak)
    pair = F.leaky_relu(maps[0], leak, inplace=not maps[0].requires_grad), slope
    return list(normalised(pair, step, PIXEL_NORM_EPSILON) if both_norms else pair)


def _per_channel(vector: Weight, dtype: torch.dtype) -> Tensor:
    return vector.effective(dtype).reshape(-1, 1, 1)


def _convolve(x: Deferred, call: LayerCall) -> list[Tensor]:
    """Always new tensors."""
    weight, wide = call.weight, wide_dtype(call.dtype)
    # Scaling the input spares a copy of the weights, which are the larger of the two in early layers.
    gain = weight.gain if weight is not None and call.dtype == wide else 1.0
    maps = [x.activation(gain)] if x.secant is None else x.pair(gain)
    if weight is None:
        return [y.to(wide).contiguous(memory_format=torch.channels_last) for y in maps]
    kernel = weight.view.to(wide)
    if call.dtype != wide:
        kernel = (kernel * weight.gain).to(call.dtype).to(wide)
    maps = [y.to(call.dtype).to(wide).contiguous(memory_format=torch.channels_last) for y in maps]
    if not call.options.upsample:  # a transposed convolution flips its kernel, with no copy
        kernel = kernel.transpose(0, 1) if weight.flip else kernel
        return [conv2d(y, kernel, padding=1, transposed=weight.flip) for y in maps]
    kernel = kernel if weight.flip else kernel.flip(2, 3)
    # conv(up(x)) is a stride-2 transposed convolution with the kernel flipped, then a 2x2 box sum:
    # nine products for each input pixel instead of thirty-six.
    maps = [filter_channels(conv2d(y, kernel.transpose(0, 1), stride=2, transposed=True), (1, 1), 0) for y in maps]
    return [_blur(y) for y in maps] if call.options.blur else maps


def blur_cover(like: Tensor) -> Tensor:
    """[1, 1, H, W]: the share of the blur's taps that fall inside the map."""
    return _blur(like.new_ones(1, 1, *like.shape[2:]))


def _blur(x: Tensor) -> Tensor:
    return filter_channels(x, (0.25, 0.5, 0.25), padding=1)


def filter_channels(x: Tensor, taps: tuple[float, ...], padding: int) -> Tensor:
    """The same filter on every channel."""
    line = torch.stack([x.new_full((), tap) for tap in taps])  # no host copy, which a CUDA graph would refuse
    kernel = torch.outer(line, line).expand(x.shape[1], 1, -1, -1).contiguous()
    return conv2d(x, kernel, padding=padding, groups=x.shape[1])
