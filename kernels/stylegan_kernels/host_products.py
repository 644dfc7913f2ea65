"""Float32 products on a CPU by a matrix routine, where PyTorch's own choice is slower.

Its convolution lays the weights out afresh in every call, which for a small map takes longer than the products.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.backends import runs_plainly_on_cpu

MIN_WEIGHT_VALUES = 2**18  # below this, the further calls cost more than they save
# PyTorch's matrix library, MKL, runs at under half of oneDNN's rate on an EPYC with AVX-512, and beats it with AVX2.
ONEDNN_IS_FASTER = torch.backends.cpu.get_cpu_capability() == "AVX512"


def suits_linear(x: Tensor, matrix: Tensor) -> bool:
    if not ONEDNN_IS_FASTER or matrix.numel() < MIN_WEIGHT_VALUES or not can_take(x, matrix):
        return False
    return len(x) * matrix.numel() > MIN_WEIGHT_VALUES


def suits_conv2d(x: Tensor, kernel: Tensor, stride: int, transposed: bool) -> bool:
    """Whether the map's windows have at most half as many values as the kernel."""
    if kernel.numel() < MIN_WEIGHT_VALUES or not can_take(x, kernel):
        return False
    return 0 < 2 * len(x) * x.shape[2] * x.shape[3] <= len(kernel) * (1 if transposed else stride**2)


def can_take(x: Tensor, weight: Tensor) -> bool:
    if x.dtype != torch.float32 or not runs_plainly_on_cpu([x, weight]):
        return False
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`."""
    if not ONEDNN_IS_FASTER:
        return a @ b.T
    dense = b if b.T.is_contiguous() else b.contiguous()  # oneDNN is given its strides, and refuses overlapping ones
    return torch.ops.mkldnn._linear_pointwise.default(a, dense, None, "none", [], "")


def small_conv2d(x: Tensor, kernel: Tensor, stride: int, padding: int, transposed: bool) -> Tensor:
    """New and channels-last. A kernel that is contiguous or channels-last is read where it lies."""
    size, pixels = kernel.shape[2], x.permute(0, 2, 3, 1)
    place = 1 if kernel.is_contiguous() else 3  # of the kernel's second axis, in memory
    laid = kernel.movedim(1, place)
    if transposed:
        windows = product(pixels.flatten(0, 2), laid.flatten(1).T).view(*pixels.shape[:3], *laid.shape[1:])
        y = _overlaid(windows.movedim(2 + place, 5), stride)
        return (y[:, padding:-padding, padding:-padding].contiguous() if padding else y).permute(0, 3, 1, 2)
    windows = F.pad(pixels, (0, 0, *[padding] * 4)).unfold(1, size, stride).unfold(2, size, stride)
    y = product(laid.flatten(1), windows.movedim(3, 2 + place).flatten(3).flatten(0, 2))
    return y.T.contiguous().view(*windows.shape[:3], -1).permute(0, 3, 1, 2)


def _overlaid(windows: Tensor, stride: int) -> Tensor:
    """The sum of windows [N, H, W, size, size, K] that lie `stride` apart."""
    batch, height, width, size, _, channels = windows.shape
    y = windows.new_zeros(batch, (height - 1) * stride + size, (width - 1) * stride + size, channels)
    places = y.unfold(1, size, stride).unfold(2, size, stride)
    for targets, taps in zip(places.unbind(4), windows.unbind(3), strict=True):
        for target, tap in zip(targets.unbind(4), taps.unbind(3), strict=True):
            target.add_(tap)
    return y
