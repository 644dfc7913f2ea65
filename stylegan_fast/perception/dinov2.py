"""DINOv2's class token as an image's features, from a transformers model."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.extras import import_extra
from stylegan_fast.fingerprints import fingerprint
from stylegan_fast.perception.pretrained import load_pretrained

DEFAULT_MODEL = "facebook/dinov2-large"  # ViT-L/14, on which published distances are measured
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_WEIGHT_BITS = 22


class Dinov2(nn.Module):
    """`source` is a model's name on the Hugging Face hub, or a folder that `save_pretrained` wrote."""

    replayable = False  # its time goes to large products, not to launches
    mean: Tensor
    deviation: Tensor

    def __init__(self, source: Source, size: int) -> None:
        super().__init__()
        import_extra("transformers", "dinov2", "DINOv2")
        self.name, self.model, _, files = load_pretrained(source, "DINOv2", _auto_class)
        config = self.model.config
        if size % config.patch_size:
            raise InputError(f"input_size is {size}; DINOv2 needs a multiple of {config.patch_size}")
        self.size, self.features = size, config.hidden_size
        self.activation = (size // config.patch_size) ** 2 * config.hidden_size * config.mlp_ratio
        self.register_buffer("mean", 255 * torch.tensor(_MEAN, dtype=torch.float32)[:, None, None])
        self.register_buffer("deviation", 255 * torch.tensor(_DEVIATION, dtype=torch.float32)[:, None, None])
        weights = fingerprint(self.model.parameters())[:16]
        self.identity = {"weights": weights, "config": files, "input_size": size, "resize": "pillow bicubic"}

    def prepare(self, pixels: Tensor) -> Tensor:
        """uint8 [N, side, side, 1 or 3] to the network's input, with the very pixels of Pillow's bicubic resize.

        Metrics compare only squares, whose width every Pillow resizes first. For tall images its releases differ.
        """
        resized = _resized(_resized(pixels, 2, self.size), 1, self.size)
        return (resized.permute(0, 3, 1, 2) - self.mean) / self.deviation

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, return_dict=True).pooler_output.float()


def _resized(pixels: Tensor, axis: int, size: int) -> Tensor:
    """In integers, as one of Pillow's two passes. In floats, each device would round some pixels its own way."""
    shape = [size if at == axis else length for at, length in enumerate(pixels.shape)]
    total = pixels.new_full(shape, 1 << (_WEIGHT_BITS - 1), dtype=torch.int32)
    for places, weights in zip(*_taps(pixels.shape[axis], size, pixels.device), strict=True):
        total.addcmul_(pixels.index_select(axis, places), weights.view(-1, *[1] * (3 - axis)))
    return (total >> _WEIGHT_BITS).clamp_(0, 255).to(torch.uint8)


@functools.lru_cache(maxsize=8)
def _taps(length: int, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each [taps, size]: the input pixels that an output pixel reads, and their bicubic weights."""
    basis = torch.eye(length, dtype=torch.float64, device="cpu")[None, None]
    matrix = F.interpolate(basis, (length, size), mode="bicubic", antialias=True)[0, 0] * 2**_WEIGHT_BITS
    matrix = (matrix + matrix.sign() / 2).int()
    places = matrix.abs().topk(int(matrix.count_nonzero(0).max()), 0).indices
    return places.to(device), matrix.gather(0, places).to(device)


def _auto_class(config: Any) -> Any:
    import transformers

    if config.model_type not in ("dinov2", "dinov2_with_registers"):
        raise CheckpointError(f"it is {config.model_type}; expected DINOv2")
    return transformers.AutoModel
