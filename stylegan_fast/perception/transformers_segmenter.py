"""Loading a transformers segmentation model with no code but the library's own, and running it on a device."""

import json
import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.files import user_path

_QUERY_MODELS = ("maskformer", "mask2former")  # these predict masks, which their processor merges into one
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_UNUSED = "auxiliary_head."  # it only helps training


class TransformersSegmenter:
    """Turns uint8 images [N, 3, H, W] into class numbers [N, H, W]."""

    def __init__(self, source: str | os.PathLike[str], device: torch.device) -> None:
        try:
            import torchvision  # noqa: F401 (without it, transformers would preprocess on the host)
            import transformers
        except ImportError:
            raise InputError("this segmenter needs an extra: pip install 'stylegan-fast[segmentation]'") from None
        folder = user_path(source)
        local = os.path.isdir(folder)  # noqa: PTH112 (Path's raises for a name that is too long)
        self.name = folder.resolve().name if local else str(source).strip()
        try:
            self.model, self.processor = _load(transformers, folder if local else _download(self.name))
        except CheckpointError as error:
            raise CheckpointError(f"segmenter {source}: {error}") from error
        except Exception as error:  # a parser that meets damaged bytes can raise anything
            cause = "it needs code of its own, which is never run" if "trust_remote_code" in str(error) else error
            raise CheckpointError(f"segmenter {source} cannot be loaded: {str(cause).splitlines()[0]:.300}") from error
        self.model.eval().requires_grad_(False).to(device)
        config = self.model.config
        self.names = [config.id2label[number] for number in sorted(config.id2label)]
        # A crop would leave the border uncounted, and the mask out of line with its image.
        crops = getattr(self.processor, "do_center_crop", False)
        self.options = {"do_center_crop": False, "size": dict(self.processor.crop_size)} if crops else {}
        stated = self.processor.to_dict() | self.options
        keys = (
            "size",
            "resample",
            "do_resize",
            "rescale_factor",
            "do_rescale",
            "do_normalize",
            "image_mean",
            "image_std",
        )
        self.settings = json.dumps([config.model_type, *map(stated.get, keys)], sort_keys=True)

    def __call__(self, pixels: Tensor) -> Tensor:
        inputs = self.processor(pixels, input_data_format="channels_first", return_tensors="pt", **self.options)
        outputs = self.model(**inputs.to(pixels.device))
        sizes = [tuple(pixels.shape[2:])] * len(pixels)
        return torch.stack(self.processor.post_process_semantic_segmentation(outputs, target_sizes=sizes))


def _download(name: str) -> Path:
    """Settings and weights only. A model in the cache is used as it is, so that results do not drift."""
    import huggingface_hub as hub

    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or os.path.lexists(name.partition("/")[0]):
        raise CheckpointError("expected a folder with config.json in it, or a model's name such as owner/model")

    def fetch(file: str) -> Path | None:
        cached = hub.try_to_load_from_cache(name, file)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None  # else the hub is known to lack it
        try:
            return Path(hub.hf_hub_download(name, file))
        except hub.errors.LocalEntryNotFoundError:
            raise
        except hub.errors.EntryNotFoundError:
            return None

    try:
        files = fetch("config.json"), fetch("preprocessor_config.json")
        cached_first = sorted(_WEIGHTS, key=lambda file: not isinstance(hub.try_to_load_from_cache(name, file), str))
        weights = next(filter(None, map(fetch, cached_first)), None)
    except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
        raise CheckpointError(
            f"it is not a folder, and could not be downloaded ({type(error).__name__}). Fetch its config.json, "
            "preprocessor_config.json and weights from the Hugging Face hub some other way, and pass their folder"
        ) from error
    if weights is None or not all(files):
        raise CheckpointError("it lacks config.json, preprocessor_config.json or a single file of PyTorch weights")
    return weights.parent


def _load(transformers: Any, folder: Path) -> tuple[Any, Any]:
    if not (folder / "config.json").is_file():
        raise CheckpointError("the folder has no config.json; it should be one that save_pretrained wrote")
    safely = {"trust_remote_code": False, "local_files_only": True}
    config = transformers.AutoConfig.from_pretrained(folder, **safely)
    config._attn_implementation = None  # the file may name a kernel to fetch and run
    if config.model_type in _QUERY_MODELS:
        loader = transformers.AutoModelForUniversalSegmentation
    elif type(config) in transformers.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING:
        loader = transformers.AutoModelForSemanticSegmentation
    else:
        raise CheckpointError(f"{config.model_type} is not a semantic-segmentation model")
    if getattr(config, "quantization_config", None):  # quantisers fetch kernels too
        raise CheckpointError("it is quantised; pass the model with its original weights")
    model, report = loader.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        weights_only=True,
        use_kernels=False,
        output_loading_info=True,
        **safely,
    )
    # The library would fill these at random, as it does for a classifier that is about to be fine-tuned.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(_UNUSED)):
        raise CheckpointError(f"its weights lack {missing[0]}, so it was not trained to segment")
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise CheckpointError("its weights hold NaN or infinity")
    model.auxiliary_head = None
    return model, transformers.AutoImageProcessor.from_pretrained(folder, backend="torchvision", **safely)
