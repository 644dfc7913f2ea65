"""toRGB in PyTorch."""

import torch
from torch import Tensor

from stylegan_kernels.backends import runs_plainly_on_cpu
from stylegan_kernels.deferred import Deferred, inverse_length, wide_dtype
from stylegan_kernels.strict import matmul
from stylegan_kernels.weights import Weight

_LONG_ROW = 512  # MKL gives one thin product to one thread, so a large image is taken as a batch of rows


def run(x: Deferred, weight: Weight, bias: Weight, uint8: bool) -> tuple[Tensor, Tensor]:
    wide = wide_dtype(x.raw.dtype)
    matrix, offset = weight.effective(wide).flatten(1), bias.effective(wide).reshape(-1, 1)
    if x.secant is not None:
        value, slope = (matmul(matrix, y.flatten(2)) for y in x.pair())
        images = torch.cat([value + offset, slope], 1)
    else:
        # AdaIN goes into a small matrix for each sample, and the pixel norm comes last: no pass writes the largest map.
        raw = x.raw.to(wide)
        if x.affine is not None:
            scale, shift = x.affine.to(wide)[:, :, None].unbind(1)
            matrix, offset = matrix * scale, offset + (matrix * shift).sum(2, keepdim=True)
        if raw.is_cpu and raw.shape[1] >= 64:  # MKL is then several times quicker with the pixels as rows
            images = matmul(raw.flatten(2).mT, matrix.mT).mT.contiguous()
        elif runs_plainly_on_cpu([raw, matrix]) and len(raw) == 1 and raw.shape[3] >= _LONG_ROW:
            images = matmul(matrix, raw[0].transpose(0, 1)).transpose(0, 1).flatten(1)[None]
        else:
            images = matmul(matrix, raw.flatten(2))
        images = images * inverse_length(raw).flatten(2) if x.pixel_norm else images
        images = images.add_(offset) if runs_plainly_on_cpu([images, offset]) else images + offset
    images = images.unflatten(2, x.raw.shape[2:]).contiguous()
    values = images.detach().flatten(1)
    finite = (values.amax(1) < torch.inf) & (values.amin(1) > -torch.inf)
    return to_uint8(images) if uint8 else images, torch.where(finite, x.risk(), torch.inf)


def to_uint8(images: Tensor) -> Tensor:
    """Float [N, K, H, W] in about [-1, 1] to uint8 [N, H, W, K]: floor(127.5 x + 128), saturated."""
    levels = (images.detach().to(wide_dtype(images.dtype)) * 127.5).add_(128).clamp_(0, 255)
    return levels.permute(0, 2, 3, 1).to(torch.uint8, memory_format=torch.contiguous_format)
