"""fromRGB in PyTorch."""

from stylegan_kernels.deferred import Deferred, wide_dtype
from stylegan_kernels.layer.activation import activate
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.strict import matmul


def run(call: LayerCall) -> Deferred:
    assert call.weight is not None
    images, wide = call.x.raw, wide_dtype(call.dtype)
    pixels = images.to(wide).permute(0, 2, 3, 1)
    y = matmul(pixels, call.weight.effective(wide).flatten(1).T).permute(0, 3, 1, 2)
    return activate(y, call)
