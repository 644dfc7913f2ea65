"""Reading a `Deferred` in Triton."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from stylegan_kernels.deferred import PIXEL_NORM_EPSILON, Deferred, Secant
from stylegan_kernels.secant_triton import inverse_root, times_slope

_EPSILON = tl.constexpr(PIXEL_NORM_EPSILON)
TILE_VALUES = 4096  # what one program of a memory-bound kernel reads


def kernel_inputs(x: Deferred | Secant) -> tuple[Tensor, Tensor | None]:
    """The raw values as contiguous [N, H, W, C], and the affine as contiguous float32. Usually no copies."""
    return x.raw.permute(0, 2, 3, 1).contiguous(), None if x.affine is None else x.affine.float().contiguous()


def secant_inputs(x: Deferred) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The `kernel_inputs` of the secant, and its steps; or three times None."""
    return (None, None, None) if x.secant is None else (*kernel_inputs(x.secant), steps_of(x))


def steps_of(x: Deferred) -> Tensor | None:
    return None if x.secant is None else x.secant.step.float().contiguous()


def with_slope(maps: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """Two kernel arguments, from a list of a value and perhaps its slope."""
    return maps[0], maps[1] if len(maps) > 1 else None


def whole_pixel_tile(channels: int, paired: bool = False) -> tuple[int, int]:
    """Pixels and channels of a tile that holds every channel of its pixels."""
    block = triton.next_power_of_2(channels)
    return min(max(1, TILE_VALUES // (1 + paired) // block), 512), block


def empty(like: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=like.device)


@triton.jit
def inverse_length(x: tl.tensor, channels: tl.tensor) -> tl.tensor:
    """The pixel norm's factor for a [pixels, all channels] tile."""
    return tl.rsqrt(tl.sum(x * x, 1) / channels + _EPSILON)[:, None]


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
        x *= inverse_length(x, channels)
    if affine is not None:
        scale, shift = _load_affine(affine, sample, channel, channels)
        x = tl.where(mask, x * scale + shift, 0.0)
    return x


@triton.jit
def load_pair(
    raw: tl.tensor,
    affine: tl.tensor,
    raw_slope: tl.tensor,
    affine_slope: tl.tensor,
    steps: tl.tensor,  # None if there is no secant: the slope that is returned then means nothing
    offsets: tl.tensor,
    inside: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
    PIXEL_NORM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """`load_activation`, and its secant slope. Neither is defined where not `inside`."""
    if steps is None:
        x = load_activation(raw + offsets, inside, affine, sample, channel, channels, PIXEL_NORM)
        slope = x
    else:
        step = tl.load(steps + sample)
        x = load_activation(raw + offsets, inside, None, sample, channel, channels, False)
        slope = load_activation(raw_slope + offsets, inside, None, sample, channel, channels, False)
        if PIXEL_NORM:
            change = tl.sum(slope * (2 * x + step * slope), 1)[:, None] / channels
            norm, norm_slope = inverse_root(tl.sum(x * x, 1)[:, None] / channels, change, step, _EPSILON)
            slope = times_slope(x, slope, norm, norm_slope, step)
            x *= norm
        if affine is not None:
            scale, shift = _load_affine(affine, sample, channel, channels)
            scale_slope, shift_slope = _load_affine(affine_slope, sample, channel, channels)
            slope = times_slope(x, slope, scale, scale_slope, step) + shift_slope
            x = x * scale + shift
    return x, slope


@triton.jit
def _load_affine(
    affine: tl.tensor, sample: tl.tensor, channel: tl.tensor, channels: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    scale, real = affine + sample * 2 * channels + channel, channel < channels
    return tl.load(scale, real, 0.0)[None, :], tl.load(scale + channels, real, 0.0)[None, :]
