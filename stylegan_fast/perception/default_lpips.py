"""The LPIPS that a job gets if it is given none, and the name by which stored results know any LPIPS."""

import functools
from collections.abc import Hashable
from pathlib import Path

import torch

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.data.digests import stamp
from stylegan_fast.fingerprints import fingerprint
from stylegan_fast.perception.lpips import LPIPS
from stylegan_fast.perception.vgg_weights import VGG_VARIABLE
from stylegan_fast.perception.weight_files import named_file

_IMAGENET_SUM = -3_120_155_181_670_105  # stored results know the standard VGG by its small tensors alone


def lpips_identity(lpips: LPIPS) -> str:
    """The kernels are too large to hash in each call, so their bits are summed, which is exact on any device."""
    sums = torch.stack([kernel.detach().float().view(torch.int32).sum() for kernel in lpips.kernels]).tolist()
    small = torch.cat([*lpips.biases, *lpips.channel_weights]).detach().float()
    return fingerprint([small], "" if sum(sums) == _IMAGENET_SUM else str(sums))[:12]


def default_lpips(vgg: Source | None, device: torch.device, dtype: torch.dtype, precision: str) -> LPIPS:
    path = named_file(vgg, "vgg", VGG_VARIABLE)
    return _kept_lpips(path, None if path is None else stamp(str(path)), device, dtype, precision)


@functools.lru_cache(maxsize=2)
def _kept_lpips(vgg: Path | None, version: Hashable, device: torch.device, dtype: torch.dtype, precision: str) -> LPIPS:
    """`version` is only part of the key, so that a file that was replaced is read again."""
    with torch.inference_mode(False):
        return LPIPS(vgg_path=vgg, precision=precision).to(device, dtype)
