"""Dividing a large map's rows on a CPU, so that a reference's several passes over each band stay in the cache."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from stylegan_kernels.backends import runs_plainly_on_cpu

BAND_VALUES = 2**19


def row_bands(x: Tensor) -> list[tuple[int, int]]:
    """The top and bottom of each band of [N, C, H, W]. Tops are even, and no band of several has a single row."""
    batch, channels, height, width = x.shape
    if not runs_plainly_on_cpu([x]) or x.numel() <= 2 * BAND_VALUES or height < 4:
        return [(0, height)]
    tops = range(0, height - 1, 2 * max(1, BAND_VALUES // (2 * batch * channels * width)))
    return list(itertools.pairwise([*tops, height]))


def in_bands(function: Callable[[int, int], list[Tensor]], x: Tensor) -> list[Tensor]:
    """Joins the maps that `function` makes for each of the `row_bands`."""
    bands = [function(top, bottom) for top, bottom in row_bands(x)]
    return bands[0] if len(bands) == 1 else [torch.cat(parts, 2) for parts in zip(*bands, strict=True)]
