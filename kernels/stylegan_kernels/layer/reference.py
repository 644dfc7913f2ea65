"""The synthesis layer in PyTorch: its specification, its gradient, and the product on a CPU.

It rounds where the kernels round. Epilogues work in place, because on a CPU a new map costs more in page
faults than a pass over it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.deferred import UNDERFLOW_FLOOR, Deferred, pixel_norm, wide_dtype
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.strict import conv2d
from stylegan_kernels.weights import Weight


def run(call: LayerCall) -> Deferred:
    options, wide = call.options, wide_dtype(call.dtype)
    y = _convolve(call)
    if call.noise is not None and call.noise_strength is not None:
        y.addcmul_(call.noise.to(wide), _per_channel(call.noise_strength, wide))
    if call.bias is not None and options.blurs and options.bias_before_blur:
        y.addcmul_(_blur(torch.ones_like(y[:1, :1])), _per_channel(call.bias, wide))
    elif call.bias is not None:
        y.add_(_per_channel(call.bias, wide))
    y = F.leaky_relu_(y, options.slope)
    raw = (pixel_norm(y) if options.pixel_norm and options.instance_norm else y).to(call.dtype)
    affine, risks = _defer_adain(raw.to(wide), call)
    return Deferred(raw, affine, options.defers_pixel_norm, risks)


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
    y = _filter(conv2d(x, kernel.transpose(0, 1), stride=2, transposed=True), (1, 1), padding=0)
    return _blur(y) if call.options.blur else y


def _blur(x: Tensor) -> Tensor:
    return _filter(x, (0.25, 0.5, 0.25), padding=1)


def _filter(x: Tensor, taps: tuple[float, ...], padding: int) -> Tensor:
    """The same separable filter on every channel."""
    line = torch.stack([x.new_full((), tap) for tap in taps])  # no host copy, which a CUDA graph would refuse
    kernel = torch.outer(line, line).repeat(x.shape[1], 1, 1, 1)
    return conv2d(x, kernel, padding=padding, groups=x.shape[1])


def _defer_adain(y: Tensor, call: LayerCall) -> tuple[Tensor | None, Tensor | None]:
    """AdaIN as a scale and a shift, and the float16 risk so far."""
    options = call.options
    if not call.has_affine and not call.guarded:
        return None, call.x.risks
    batch, channels = y.shape[:2]
    if call.style is None:
        gain, offset = y.new_ones(batch, channels), y.new_zeros(batch, channels)
    else:
        gain, offset = call.style.to(y.dtype).chunk(2, 1)
        gain = gain + options.style_base
    variance, mean = _moments(y)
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


def _moments(y: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's biased variance and mean, [N, C]."""
    batch, channels, height, width = y.shape
    if batch == 0:
        return y.sum((2, 3)), y.sum((2, 3))
    if y.device.type != "cpu" or y.requires_grad or height * width < 1024:
        return torch.var_mean(y, (2, 3), correction=0)
    # On a CPU, batch norm's statistics are ten times faster than var_mean. It sums naively, so it is given
    # one column of pixels at a time, and the columns are merged here.
    columns = y.permute(0, 2, 3, 1).reshape(batch, height, width * channels)
    stats = torch.stack([torch.stack(torch.batch_norm_update_stats(sample, None, None, 0.0)) for sample in columns])
    means, variances = stats.view(batch, 2, width, channels).unbind(1)
    mean = means.mean(1)
    return (variances + (means - mean[:, None]).square()).mean(1), mean
