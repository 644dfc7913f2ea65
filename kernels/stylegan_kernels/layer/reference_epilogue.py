"""What follows a layer's convolution and bias in PyTorch: noise, the leaky ReLU, rounding and statistics.

It works in place, because on a CPU a new map costs more in page faults than a pass over it. A list of maps holds the
values and, if there is a secant, the slopes.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.backends import runs_plainly_on_cpu, tensors_in
from stylegan_kernels.deferred import PIXEL_NORM_EPSILON, Deferred, pixel_norm
from stylegan_kernels.host_memory import reused_map
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.layer.reference_adain import defer_adain, measure, merge
from stylegan_kernels.secant import leaky_relu_slope, normalised
from stylegan_kernels.shortcuts import add_product_into

# On a CPU, a map with more values than this is made in bands of rows. Its intermediates then stay in the cache,
# and in memory that the allocator reuses.
BAND_VALUES = 2**20
MIN_BAND_ROWS = 32  # of the coarser of a layer's two maps; each band computes two more

Rows = Callable[[int, int], list[Tensor]]  # the biased convolution from one row to another, as new tensors


def finish(rows: Rows, height: int, width: int, call: LayerCall) -> Deferred:
    """The layer's result, `height` by `width`."""
    if height > 2 * MIN_BAND_ROWS and runs_plainly_on_cpu(tensors_in(call)):
        batch, channels = call.output_shape[:2]
        factor = 1 + call.options.upsample
        row_values = batch * width * max(channels, call.x.raw.shape[1] * (call.x.raw.shape[3] // width) ** 2)
        band_rows = factor * max(MIN_BAND_ROWS, BAND_VALUES // max(1, row_values * factor))
        if height > 2 * band_rows:
            return _in_bands(rows, (batch, channels, height, width), band_rows, call)
    raws = [y.to(call.dtype) for y in _activate(rows(0, height), call.noise, call)]
    return defer_adain(raws, measure(raws, call) if call.needs_moments else None, call)


def _in_bands(rows: Rows, shape: tuple[int, ...], band_rows: int, call: LayerCall) -> Deferred:
    raws, height = [reused_map(shape, call.dtype) for _ in range(call.points)], shape[2]
    parts = []
    for top in range(0, height, band_rows):
        bottom = min(top + band_rows, height)
        bands = [raw[:, :, top:bottom] for raw in raws]
        noise = None if call.noise is None else call.noise[:, :, top:bottom]
        for band, y in zip(bands, _activate(rows(top, bottom), noise, call, bands[0]), strict=True):
            band.copy_(y)  # nothing to do if it was written in place
        if call.needs_moments:
            variance, mean = measure(bands, call)
            parts.append(torch.stack([variance, mean, torch.full_like(mean, (bottom - top) / height)]))
    if not parts:
        return defer_adain(raws, None, call)
    variances, means, shares = torch.stack(parts, 1)
    return defer_adain(raws, merge(variances, means, shares, call), call)


def _activate(maps: list[Tensor], noise: Tensor | None, call: LayerCall, home: Tensor | None = None) -> list[Tensor]:
    """The values go straight to their `home` where that spares a pass."""
    y, leak, both_norms = maps[0], call.options.slope, call.options.pixel_norm and call.options.instance_norm
    if noise is not None and (strength := call.noise_strength) is not None:
        y = add_product_into(y, noise.to(y.dtype), strength.unscaled().to(y.dtype).reshape(-1, 1, 1), strength.gain)
    if call.x.secant is not None:
        step = call.x.secant.step.to(y.dtype)[:, None, None, None]
        slope = leaky_relu_slope((y, maps[1]), step, leak)
        pair = F.leaky_relu(y, leak, inplace=not y.requires_grad), slope
        return list(normalised(pair, step, PIXEL_NORM_EPSILON) if both_norms else pair)
    if home is not None and home.dtype == y.dtype:
        y = torch.ops.aten.leaky_relu.out(y, leak, out=home)
    elif leak != 1:
        y = F.leaky_relu_(y, leak)
    return [pixel_norm(y) if both_norms else y]
