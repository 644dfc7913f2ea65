"""The feature distance in PyTorch: its specification, and the product on a CPU.

Let the points x and y = x + h d have lengths n and m, and unit vectors u and v. Then

    (v - u) / h = (d - u (m - n) / h) / m = (d - v (m - n) / h) / n,    (m - n) / h = d . (x + y) / (m + n).

Dividing by the greater length keeps this precise both for near points and where one of them is zero.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.bands import in_bands
from stylegan_kernels.deferred import Deferred, Secant, wide_dtype
from stylegan_kernels.weights import Weight

LENGTH_EPSILON = 1e-10  # added to a length before dividing by it, as LPIPS does
TINY = 1e-30  # spares 0 / 0 where both points are zero


class Points(NamedTuple):
    """A pair in at least float32, as [N, H, W, C]."""

    near: Tensor
    slope: Tensor
    step: Tensor

    @classmethod
    def of(cls, x: Deferred) -> "Points":
        assert x.secant is not None
        wide = wide_dtype(x.raw.dtype)
        near, slope = [raw.permute(0, 2, 3, 1).to(wide) for raw in (x.raw, x.secant.raw)]
        return cls(near, slope, x.secant.step.to(wide)[:, None, None, None])

    def far(self) -> Tensor:
        return torch.addcmul(self.near, self.step, self.slope)

    def turn(self) -> Tensor:
        """The slope of the unit vectors."""
        far = self.far()
        n, m = length(self.near), length(far)
        growth = (self.near + far).mul_(self.slope).sum(3, keepdim=True) / (n + m).clamp_min(TINY)
        shrinks = m < n
        shorter = torch.addcmul(self.near, self.step * shrinks, self.slope)
        least, most = torch.where(shrinks, m, n) + LENGTH_EPSILON, torch.where(shrinks, n, m) + LENGTH_EPSILON
        return torch.addcmul(self.slope, shorter, growth / least, value=-1).div_(most)


def length(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=3, keepdim=True)


def run(x: Deferred, weight: Weight, pool: bool) -> tuple[Tensor, Deferred | None]:
    def band(top: int, bottom: int) -> list[Tensor]:
        points = Points.of(x if bottom - top == x.raw.shape[2] else x.window(slice(top, bottom)))
        distances = points.turn().square().mul_(weight.effective(points.near.dtype).flatten()).sum(3)
        return [distances[:, None], *[pooled.to(x.raw.dtype) for pooled in (_max_pool(points) if pool else ())]]

    assert x.secant is not None
    distances, *pooled = in_bands(band, x.raw)
    if not pool:
        return distances[:, 0], None
    return distances[:, 0], Deferred(pooled[0], risks=x.risks, secant=Secant(x.secant.step, pooled[1]))


def _max_pool(points: Points) -> tuple[Tensor, Tensor]:
    """[N, C, H // 2, W // 2]. A unit wins at the second point only if its slope makes up its lag, so none cancels."""
    batch, height, width, channels = points.near.shape
    rows, columns = height // 2, width // 2
    near, slope = [t[:, : 2 * rows, : 2 * columns].reshape(batch, rows, 2, columns, 2, channels) for t in points[:2]]
    value = F.max_pool2d(points.near.permute(0, 3, 1, 2), 2)
    lag = near - value.permute(0, 2, 3, 1)[:, :, None, :, None]
    lead = torch.addcdiv(slope, lag, points.step[..., None, None]).reshape(batch, 2 * rows, 2 * columns, channels)
    return value, F.max_pool2d(lead.permute(0, 3, 1, 2), 2)
