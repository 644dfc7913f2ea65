"""The synthesis layer in CUDA C++."""

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.layer import folded, thin
from stylegan_kernels.layer.folding import worthwhile_folding
from stylegan_kernels.layer.options import LayerCall


def run(call: LayerCall) -> Deferred:
    folding = worthwhile_folding(call, down=False)
    return thin.run(call) if folding is None else folded.run(call, folding)
