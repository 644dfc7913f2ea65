"""The downsampling layer in PyTorch: its specification, its gradient, and the product on a CPU.

A convolution followed by a 2x2 mean is a 2x2 mean at every offset followed by a stride-2 convolution: nine products
for each output instead of thirty-six. That mean is padded in the convolution's place, so it has H + 1 rows.
"""

from torch import Tensor

from stylegan_kernels.deferred import Deferred, wide_dtype
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.layer.reference import bias_of, blurred, box_sum, rounded
from stylegan_kernels.layer.reference_epilogue import finish
from stylegan_kernels.shortcuts import channels_last
from stylegan_kernels.strict import conv2d


def run(call: LayerCall) -> Deferred:
    assert call.weight is not None
    wide, bias = wide_dtype(call.dtype), bias_of(call)
    # Where nothing is rounded, the filter takes the gain, which spares a copy of the weights.
    gain, weight = (call.weight.gain, call.weight._replace(gain=1.0)) if call.dtype == wide else (1.0, call.weight)
    kernel = rounded(weight.effective(wide), call.dtype)

    def rows(top: int, bottom: int) -> list[Tensor]:
        first = max(top - 1, 0)  # a row of the result next to a cut is wrong, so a band makes one more on each side
        x = call.x.window(slice(2 * first, 2 * (bottom + 1)))
        operand = filtered((x.raw if x.is_bare else x.activation()).to(wide), call.options.blur, gain)
        return [conv2d(rounded(operand, call.dtype), kernel, bias, stride=2)[:, :, top - first : bottom - first]]

    return finish(rows, call.x.raw.shape[2] // 2, call.x.raw.shape[3] // 2, call)


def filtered(x: Tensor, blur: bool, gain: float = 1.0) -> Tensor:
    """[N, C, H + 1, W + 1]: what the stride-2 convolution reads."""
    x = channels_last(x)
    return box_sum(blurred(x) if blur else x, gain / 4, padding=1)
