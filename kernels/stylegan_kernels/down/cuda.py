"""The downsampling layer in CUDA C++."""

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.layer import folded
from stylegan_kernels.layer.folding import worthwhile_folding
from stylegan_kernels.layer.options import LayerCall


def run(call: LayerCall) -> Deferred:
    folding = worthwhile_folding(call, down=True)
    assert folding is not None
    return folded.run(call, folding)
