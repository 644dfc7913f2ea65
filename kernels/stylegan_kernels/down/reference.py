"""The downsampling layer in PyTorch: its specification, its gradient, and the product on a CPU.

A convolution followed by a 2x2 mean is a 2x2 mean at every offset followed by a stride-2 convolution: nine products
for each output instead of thirty-six. That mean is padded in the convolution's place, so it has H + 1 rows.
"""

import torch

from stylegan_kernels.deferred import Deferred, wide_dtype
from stylegan_kernels.layer.activation import activate
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.layer.reference import filter_channels
from stylegan_kernels.strict import conv2d


def run(call: LayerCall) -> Deferred:
    assert call.weight is not None
    wide = wide_dtype(call.dtype)
    x = call.x.raw if call.x.affine is None and not call.x.pixel_norm else call.x.activation()
    x = x.to(wide).contiguous(memory_format=torch.channels_last)
    if call.options.blur:
        x = filter_channels(x, (0.25, 0.5, 0.25), padding=1)
    x = filter_channels(x, (0.5, 0.5), padding=1)
    if call.dtype == wide:  # scaling the result spares a copy of the weights
        return activate(conv2d(x, call.weight.unscaled().to(wide), stride=2).mul_(call.weight.gain), call)
    x, kernel = (operand.to(call.dtype).to(wide) for operand in (x, call.weight.effective(wide)))
    return activate(conv2d(x, kernel, stride=2), call)
