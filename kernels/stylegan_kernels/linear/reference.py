"""Grouped dense layers in PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.deferred import wide_dtype
from stylegan_kernels.strict import matmul
from stylegan_kernels.weights import Weight


def run(x: Tensor, weights: list[Weight], biases: list[Weight] | None, slope: float) -> list[Tensor]:
    x = x.to(wide_dtype(x.dtype))
    results = []
    for group, (rows, weight) in enumerate(zip(x.unbind(1), weights, strict=True)):
        y = matmul(rows, weight.unscaled().to(x.dtype).T) * weight.gain
        if biases is not None:
            y = y + biases[group].effective(x.dtype).flatten()
        results.append(y if slope == 1 else F.leaky_relu(y, slope))
    return results
