"""DINOv2's class token as an image's features, from a transformers model."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.files import user_path
from stylegan_fast.perception.transformers_segmenter import _download
from stylegan_fast.perception.vgg_weights import fingerprint

DEFAULT_MODEL = "facebook/dinov2-large"  # ViT-L/14, on which published distances are measured
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dinov2(nn.Module):
    """`source` is a model's name on the Hugging Face hub, or a folder that `save_pretrained` wrote."""

    replayable = False  # its time goes to large products, not to launches
    mean: Tensor
    deviation: Tensor

    def __init__(self, source: Source, size: int) -> None:
        super().__init__()
        try:
            import transformers
        except ImportError:
            raise InputError("DINOv2 needs an extra: pip install 'stylegan-fast[dinov2]'") from None
        folder = user_path(source)
        local = os.path.isdir(folder)  # noqa: PTH112 (Path's raises for a name that is too long)
        self.name = folder.resolve().name if local else str(source).strip()
        try:
            self.model = _load(transformers, folder if local else _download(self.name))
        except Exception as error:  # a parser that meets damaged bytes can raise anything
            raise CheckpointError(f"DINOv2 {source} cannot be loaded: {str(error).splitlines()[0]:.300}") from error
        config = self.model.config
        if size % config.patch_size:
            raise InputError(f"input_size is {size}; DINOv2 needs a multiple of {config.patch_size}")
        self.size, self.features = size, config.hidden_size
        self.activation = (size // config.patch_size) ** 2 * config.hidden_size * config.mlp_ratio
        self.register_buffer("mean", 255 * torch.tensor(_MEAN)[:, None, None])
        self.register_buffer("deviation", 255 * torch.tensor(_DEVIATION)[:, None, None])
        weights = fingerprint([tensor.detach() for tensor in self.model.parameters()])[:16]
        self.identity = {"weights": weights, "input_size": size, "resize": "pillow bicubic"}

    def prepare(self, pixels: Tensor) -> Tensor:
        """uint8 [N, H, W, 1 or 3] to the network's input. As Pillow does, it rounds after each axis."""
        x = pixels.permute(0, 3, 1, 2).float()
        for size in ((x.shape[2], self.size), (self.size, self.size)):
            x = F.interpolate(x, size, mode="bicubic", antialias=True).add_(0.5).floor_().clamp_(0, 255)
        return (x - self.mean) / self.deviation

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, return_dict=True).pooler_output.float()


def _load(transformers: Any, folder: Path) -> Any:
    """With no code but the library's own: a model's settings can name kernels to fetch and run."""
    if not (folder / "config.json").is_file():
        raise CheckpointError("the folder has no config.json; it should be one that save_pretrained wrote")
    safely = {"trust_remote_code": False, "local_files_only": True}
    config = transformers.AutoConfig.from_pretrained(folder, **safely)
    if config.model_type not in ("dinov2", "dinov2_with_registers") or getattr(config, "quantization_config", None):
        raise CheckpointError(f"it is {config.model_type}; expected DINOv2, not quantised")
    config._attn_implementation = None
    model, report = transformers.AutoModel.from_pretrained(
        folder, config=config, dtype=torch.float32, weights_only=True, output_loading_info=True, **safely
    )
    if report["missing_keys"]:  # the library would fill them at random
        raise CheckpointError(f"its weights lack {min(report['missing_keys'])}")
    return model.eval().requires_grad_(False)
