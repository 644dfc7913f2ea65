"""fromRGB in PyTorch."""

from torch import Tensor

from stylegan_kernels.deferred import Deferred, wide_dtype
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.layer.reference import bias_of
from stylegan_kernels.layer.reference_epilogue import finish
from stylegan_kernels.shortcuts import add_into
from stylegan_kernels.strict import matmul


def run(call: LayerCall) -> Deferred:
    assert call.weight is not None
    images, wide = call.x.raw, wide_dtype(call.dtype)
    matrix, bias = call.weight.effective(wide).flatten(1).T, bias_of(call)

    def rows(top: int, bottom: int) -> list[Tensor]:
        y = matmul(images[:, :, top:bottom].to(wide).permute(0, 2, 3, 1), matrix)
        return [(y if bias is None else add_into(y, bias)).permute(0, 3, 1, 2)]

    return finish(rows, images.shape[2], images.shape[3], call)
