"""Input and output transforms for `Network.run`, on PyTorch tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

OLD_ARGUMENTS = ("out_mul", "out_add", "out_shrink", "out_dtype")


def convert_images_to_uint8(
    images: Tensor, drange: Sequence[float] = (-1, 1), nchw_to_nhwc: bool = False, shrink: int = 1
) -> Tensor:
    """`drange` to 0..255, rounded and saturated, after averaging squares of `shrink` pixels."""
    low, high = drange
    scale = 255 / (high - low)
    levels = (F.avg_pool2d(images.float(), shrink) * scale + (0.5 - low * scale)).clamp(0, 255).to(torch.uint8)
    return levels.permute(0, 2, 3, 1) if nchw_to_nhwc else levels


def convert_images_from_uint8(images: Tensor, drange: Sequence[float] = (-1, 1), nhwc_to_nchw: bool = False) -> Tensor:
    """The original's arithmetic, which shifts before it scales: by default, 0..255 becomes about 0..2."""
    low, high = drange
    values = (images.float() - low) * ((high - low) / 255)
    return values.permute(0, 3, 1, 2) if nhwc_to_nchw else values


def old_style(
    images: Tensor, out_mul: float = 1, out_add: float = 0, out_shrink: int = 1, out_dtype: Any = None
) -> Tensor:
    """What Progressive GAN's scripts ask for, through arguments of `run`."""
    values = images * out_mul + out_add
    if out_shrink > 1:
        values = F.avg_pool2d(values, out_shrink)
    if out_dtype is None:
        return values
    dtype = torch.from_numpy(np.empty(0, out_dtype)).dtype
    if not dtype.is_floating_point:
        values = values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return values.to(dtype)
