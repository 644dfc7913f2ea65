"""Grouped dense layers in PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.deferred import wide_dtype
from stylegan_kernels.strict import linear
from stylegan_kernels.weights import Weight


def run(x: Tensor, weights: list[Weight], biases: list[Weight] | None, slope: float) -> list[Tensor]:
    wide = wide_dtype(x.dtype)
    results = []
    for group, (rows, weight) in enumerate(zip(x.to(wide).unbind(1), weights, strict=True)):
        bias = (None, 1.0) if biases is None else (biases[group].unscaled().to(wide).flatten(), biases[group].gain)
        y = linear(rows, weight.unscaled().to(wide), weight.gain, *bias)
        results.append(y if slope == 1 else F.leaky_relu(y, slope))
    return results
