"""Wide 3x3 convolutions on a CPU with half the products, by Winograd's F(4, 3) down the columns (Lavin and Gray, 2016).

Six mixtures of the map's rows, each convolved with a 1x3 mixture of the kernel's rows, give four rows of the result.
Doing the same along the rows would halve the products again, but its further passes cost nearly all that it saves.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels import host_products

# The polynomials are taken at 0, infinity, and plus and minus these. Rounding errors are then 1.5 times those of a
# plain convolution, where the usual 1 and 2 give 2.3 times.
_NEAR, _FAR = 0.625, 1.5
_POINTS = (_NEAR, _FAR), (_FAR, _NEAR)  # each with the other

MIN_PIXELS = 512  # in the batch, to pay for mixing the kernel's rows
MIN_PRODUCTS = 9 * 2**26  # to pay for fifty calls
CHANNELS_A_THREAD = 32  # the passes are bound by memory, so more threads speed them up less than they do products
PIECE_VALUES, MIN_PIECE_PIXELS = 2**21, 8192  # mixtures stay in the cache, but each piece lays the kernels out again

Convolve = Callable[[Tensor, Tensor], Tensor]


def suits(x: Tensor, kernel: Tensor) -> bool:
    if not host_products.can_take(x, kernel) or kernel.shape[2:] != (3, 3):
        return False
    batch, _, height, width = x.shape
    pixels, channels = batch * height * width, min(kernel.shape[:2])
    is_large = height >= 8 and pixels >= MIN_PIXELS and pixels * kernel.numel() >= MIN_PRODUCTS
    return is_large and channels >= CHANNELS_A_THREAD * max(2, torch.get_num_threads())


def conv2d(x: Tensor, kernel: Tensor, transposed: bool) -> Tensor:
    """With a padding of one. The result is new and channels-last."""
    batch, _, height, width = x.shape
    y = x.new_empty(batch, height, width, kernel.shape[transposed]).permute(0, 3, 1, 2)
    kernels = _mixed_kernels(kernel.split(1, 2)[:: -1 if transposed else 1])
    function = F.conv_transpose2d if transposed else F.conv2d
    most = max(MIN_PIECE_PIXELS, PIECE_VALUES // x.shape[1])
    samples, rows = max(1, most // (height * width)), 4 * math.ceil(height / 4 / math.ceil(height * width / most))
    for first, top in itertools.product(range(0, batch, samples), range(0, height, rows)):
        home = y[first : first + samples, :, top : top + rows]
        part = x[first : first + samples, :, max(top - 1, 0) : top + rows + 1]
        above, needed = int(top == 0), 4 * math.ceil(home.shape[2] / 4) + 2
        part = F.pad(part, (0, 0, above, needed - above - part.shape[2])).contiguous(memory_format=torch.channels_last)
        _fill(home, part.unfold(2, 6, 4).unbind(4), kernels, lambda rows, mixed: function(rows, mixed, padding=(0, 1)))
    return y


def _mixed_kernels(rows: Sequence[Tensor]) -> list[Tensor]:
    mixed = [rows[0] / (_NEAR * _FAR) ** 2]
    for point, other in _POINTS:
        scale = 1 / (2 * point**2 * (point**2 - other**2))
        even = torch.add(rows[0], rows[2], alpha=point**2).mul_(scale)
        mixed += [torch.add(even, rows[1], alpha=point * scale), even.sub_(rows[1], alpha=point * scale)]
    return [one.contiguous(memory_format=torch.channels_last) for one in (*mixed, rows[2])]


def _fill(y: Tensor, rows: Sequence[Tensor], kernels: Sequence[Tensor], convolve: Convolve) -> None:
    """`rows[i]` holds rows i, i + 4, ... of the padded map."""

    def outer(start: int) -> Tensor:
        mixed = torch.add(rows[start + 4], rows[start + 2], alpha=-(_NEAR**2 + _FAR**2))
        return convolve(mixed.add_(rows[start], alpha=(_NEAR * _FAR) ** 2), kernels[-start])

    sums, differences = [], []
    for at, (point, other) in zip((1, 3), _POINTS, strict=True):
        even, odd = (torch.add(rows[row], rows[row - 2], alpha=-(other**2)) for row in (4, 3))
        plus = convolve(torch.add(even, odd, alpha=point), kernels[at])
        minus = convolve(even.sub_(odd, alpha=point), kernels[at + 1])
        sums.append(plus + minus)
        differences.append(plus.sub_(minus))
    for power in (0, 3, 1, 2):
        near, far = differences if power % 2 else sums
        near = outer(power // 3).add_(near, alpha=_NEAR**power) if power % 3 == 0 else near.mul_(_NEAR**power)
        count = (home := y[:, :, power::4]).shape[2]
        torch.add(near[:, :, :count], far[:, :, :count], alpha=_FAR**power, out=home)
