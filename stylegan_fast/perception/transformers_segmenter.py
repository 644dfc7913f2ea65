"""Running a transformers segmentation model, and its preprocessing, on a device."""

import json
import os
from typing import Any

import torch
from torch import Tensor

from stylegan_fast.errors import CheckpointError
from stylegan_fast.extras import import_extra
from stylegan_fast.perception.pretrained import load_pretrained

_QUERY_MODELS = ("maskformer", "mask2former")  # these predict masks, which their processor merges into one
_TRAINING_HEAD = "auxiliary_head"
_SETTINGS = ("size", "resample", "do_resize", "rescale_factor", "do_rescale", "do_normalize", "image_mean", "image_std")


class TransformersSegmenter:
    """Turns uint8 images [N, 3, H, W] into class numbers [N, H, W]."""

    def __init__(self, source: str | os.PathLike[str], device: torch.device) -> None:
        for module in ("torchvision", "transformers"):  # without the first, the second would preprocess on the host
            import_extra(module, "segmentation", "this segmenter")
        self.name, self.model, self.processor, self.config_files = load_pretrained(
            source, "segmenter", _auto_class, processor=True, unused=_TRAINING_HEAD
        )
        self.model.to(device)
        config = self.model.config
        self.names = [config.id2label[number] for number in sorted(config.id2label)]
        # A crop would leave the border uncounted, and the mask out of line with its image.
        crops = getattr(self.processor, "do_center_crop", False)
        self.options = {"do_center_crop": False, "size": dict(self.processor.crop_size)} if crops else {}
        stated = self.processor.to_dict() | self.options
        self.settings = json.dumps([config.model_type, *map(stated.get, _SETTINGS)], sort_keys=True)

    def __call__(self, pixels: Tensor) -> Tensor:
        inputs = self.processor(pixels, input_data_format="channels_first", return_tensors="pt", **self.options)
        outputs = self.model(**inputs.to(pixels.device))
        sizes = [tuple(pixels.shape[2:])] * len(pixels)
        return torch.stack(self.processor.post_process_semantic_segmentation(outputs, target_sizes=sizes))


def _auto_class(config: Any) -> Any:
    import transformers

    if config.model_type in _QUERY_MODELS:
        return transformers.AutoModelForUniversalSegmentation
    if type(config) in transformers.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING:
        return transformers.AutoModelForSemanticSegmentation
    raise CheckpointError(f"{config.model_type} is not a semantic-segmentation model")
