"""Loading a transformers model, from a folder or the hub, with no code but the library's own."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.errors import CheckpointError
from stylegan_fast.files import user_path
from stylegan_fast.fingerprints import file_fingerprint, json_fingerprint

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")
_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


class Pretrained(NamedTuple):
    name: str
    model: Any  # frozen, in float32, on the CPU
    processor: Any
    config: str  # a hash of the files that configure both


def load_pretrained(
    source: Source, role: str, choose_class: Callable[[Any], Any], *, processor: bool = False, unused: str | None = None
) -> Pretrained:
    """Callers import transformers first, to name their own extra.

    Args:
        source: a model's name on the Hugging Face hub, or a folder that `save_pretrained` wrote.
        role: what errors call the model.
        choose_class: gives the `Auto...` class for a config, or raises `CheckpointError`.
        processor: load its image processor too.
        unused: a part of the model that is dropped, and whose weights may be absent.
    """
    import transformers

    folder = user_path(source)
    local = os.path.isdir(folder)  # noqa: PTH112 (Path's raises for a name that is too long)
    name = folder.resolve().name if local else str(source).strip()
    try:
        folder = folder if local else _download(name, ["config.json", *["preprocessor_config.json"] * processor])
        if not (folder / "config.json").is_file():
            raise CheckpointError("the folder has no config.json; it should be one that save_pretrained wrote")
        config = transformers.AutoConfig.from_pretrained(folder, **_SAFELY)
        with _without_bars(transformers.logging):
            model = _load_model(choose_class(config), config, folder, unused)
        files = [folder / file for file in _CONFIGS[: None if processor else 1]]
        digest = json_fingerprint([file_fingerprint(file) for file in files if file.is_file()])
        if not processor:
            return Pretrained(name, model, None, digest)
        found = transformers.AutoImageProcessor.from_pretrained(folder, backend="torchvision", **_SAFELY)
        return Pretrained(name, model, found, digest)
    except CheckpointError as error:
        raise CheckpointError(f"{role} {source}: {error}") from error
    except Exception as error:  # a parser that meets damaged bytes can raise anything
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        cause = "it needs code of its own, which is never run" if "trust_remote_code" in str(error) else cause
        raise CheckpointError(f"{role} {source} cannot be loaded: {cause:.300}") from error


def _load_model(auto_class: Any, config: Any, folder: Path, unused: str | None) -> Any:
    config._attn_implementation = None  # the file may name a kernel to fetch and run
    if getattr(config, "quantization_config", None):  # quantisers fetch kernels too
        raise CheckpointError("it is quantised; pass the model with its original weights")
    options = {"dtype": torch.float32, "weights_only": True, "use_kernels": False, "output_loading_info": True}
    model, report = auto_class.from_pretrained(folder, config=config, **options, **_SAFELY)
    # The library would fill these at random, as it does for a classifier that is about to be fine-tuned.
    if missing := [key for key in report["missing_keys"] if key.partition(".")[0] != unused]:
        raise CheckpointError(f"its weights lack {min(missing)}, so it was not trained for this")
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise CheckpointError("its weights hold NaN or infinity")
    if unused is not None:
        setattr(model, unused, None)
    return model.eval().requires_grad_(False)


@contextlib.contextmanager
def _without_bars(logging: Any) -> Iterator[None]:
    """transformers draws one while it reads local weights, even into a log."""
    before = logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(before)


def _download(name: str, settings: Sequence[str]) -> Path:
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
        files = [fetch(file) for file in settings]
        cached_first = sorted(_WEIGHTS, key=lambda file: not isinstance(hub.try_to_load_from_cache(name, file), str))
        weights = next(filter(None, map(fetch, cached_first)), None)
    except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
        raise CheckpointError(
            f"it is not a folder, and could not be downloaded ({type(error).__name__}). Fetch its "
            f"{', '.join(settings)} and weights from the Hugging Face hub some other way, and pass their folder"
        ) from error
    if weights is None or not all(files):
        raise CheckpointError(f"it lacks {', '.join(settings)} or a single file of PyTorch weights")
    return weights.parent
