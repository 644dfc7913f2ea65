"""The downsampling layer in PyTorch: its specification, its gradient, and the product on a CPU.

A convolution followed by a 2x2 mean is a 2x2 mean at every offset followed by a stride-2 convolution: nine products
for each output instead of thirty-six. That mean is padded in the convolution's place, so it has H + 1 rows.
"""

import torch
from torch import Tensor

from stylegan_kernels.deferred import Deferred, wide_dtype
from stylegan_kernels.layer import reference as layer
from stylegan_kernels.layer.activation import activate
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.strict import conv2d


def run(call: LayerCall) -> Deferred:
    x = call.x.raw if call.x.is_bare else call.x.activation()
    batch, channels, height, width = x.shape
    band_rows = max(layer.MIN_BAND_ROWS, layer.BAND_VALUES // max(1, 2 * batch * channels * width))  # of the result
    if not layer.runs_plainly_on_cpu(call) or height <= 4 * band_rows:
        return activate(_convolve(x, call), call)
    y = x.new_empty(batch, height // 2, width // 2, call.output_shape[1], dtype=wide_dtype(call.dtype)).permute(
        0, 3, 1, 2
    )
    for top in range(0, height // 2, band_rows):
        first = max(top - 1, 0)  # a row of the result next to a cut is wrong, so each band makes one more on each side
        band = _convolve(x[:, :, 2 * first : 2 * (top + band_rows + 1)], call)
        y[:, :, top : top + band_rows] = band[:, :, top - first : top - first + band_rows]
    return activate(y, call)


def filtered(x: Tensor, blur: bool) -> Tensor:
    """[N, C, H + 1, W + 1]: what the stride-2 convolution reads."""
    x = x.contiguous(memory_format=torch.channels_last)
    if blur:
        x = layer.filter_channels(x, (0.25, 0.5, 0.25), padding=1)
    return layer.filter_channels(x, (0.5, 0.5), padding=1)


def _convolve(x: Tensor, call: LayerCall) -> Tensor:
    assert call.weight is not None
    wide = wide_dtype(call.dtype)
    x = filtered(x.to(wide), call.options.blur)
    if call.dtype == wide:  # scaling the result spares a copy of the weights
        return conv2d(x, call.weight.unscaled().to(wide), stride=2).mul_(call.weight.gain)
    x, kernel = (operand.to(call.dtype).to(wide) for operand in (x, call.weight.effective(wide)))
    return conv2d(x, kernel, stride=2)
