"""Reading a `Deferred` in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import PIXEL_NORM_EPSILON, Deferred

_EPSILON = tl.constexpr(PIXEL_NORM_EPSILON)
TILE_VALUES = 4096  # what one program of a memory-bound kernel reads


def kernel_inputs(x: Deferred) -> tuple[Tensor, Tensor | None]:
    """The raw values as contiguous [N, H, W, C], and the affine as contiguous float32. Usually no copies."""
    return x.raw.permute(0, 2, 3, 1).contiguous(), None if x.affine is None else x.affine.float().contiguous()


def whole_pixel_tile(channels: int) -> tuple[int, int]:
    """Pixels and channels of a tile that holds every channel of its pixels."""
    block = triton.next_power_of_2(channels)
    return max(1, TILE_VALUES // block), block


def empty(like: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=like.device)


@triton.jit
def load_activation(
    pointers: tl.tensor,
    inside: tl.tensor,
    affine: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
    PIXEL_NORM: tl.constexpr,
) -> tl.tensor:
    """The real activation of a [pixels, all channels] tile in float32, and zero where not `inside`."""
    real = channel < channels
    mask = inside[:, None] & real[None, :]
    x = tl.load(pointers, mask, 0.0).to(tl.float32)
    if PIXEL_NORM:
        x *= tl.rsqrt(tl.sum(x * x, 1) / channels + _EPSILON)[:, None]
    if affine is not None:
        scale = affine + sample * 2 * channels + channel
        x = tl.where(mask, x * tl.load(scale, real, 0.0)[None, :] + tl.load(scale + channels, real, 0.0)[None, :], 0.0)
    return x
