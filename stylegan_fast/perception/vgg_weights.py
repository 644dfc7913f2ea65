"""Finding and checking LPIPS's weights: VGG16's convolutions, and a weight for each channel that it compares."""

import warnings
from pathlib import Path

from torch import Tensor

from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.download import cache_folder
from stylegan_fast.checkpoints.sources import Source, blaming
from stylegan_fast.errors import CheckpointError
from stylegan_fast.fingerprints import fingerprint
from stylegan_fast.perception.weight_files import named_file, pick_tensors

VGG_VARIABLE = "STYLEGAN_FAST_VGG16"
REPOSITORY, FILE, REVISION = "timm/vgg16.tv_in1k", "model.safetensors", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
CACHED_NAME = "vgg16.safetensors"
# Of the convolutions' values, not of a file: it holds for any container, and skips 490 MB of classifier.
FINGERPRINT = "40acdda7c6b05249f81637b2571671ce938507c5f986db17af374cf62a2f42a6"
LINEAR = Path(__file__).with_name("lpips-vgg-linear.safetensors")

# For each stage: its width, and its convolutions' places in torchvision's `features`.
STAGES = ((64, (0, 2)), (128, (5, 7)), (256, (10, 12, 14)), (512, (17, 19, 21)), (512, (24, 26, 28)))


def vgg_shapes() -> dict[str, tuple[int, ...]]:
    """Each convolution's weight and then its bias, in order."""
    shapes: dict[str, tuple[int, ...]] = {}
    inputs = 3
    for width, places in STAGES:
        for place in places:
            shapes |= {f"features.{place}.weight": (width, inputs, 3, 3), f"features.{place}.bias": (width,)}
            inputs = width
    return shapes


def load_vgg(source: Source | None = None) -> list[Tensor]:
    """The tensors of `vgg_shapes`. Only a file that the user names may hold other values than ImageNet's."""
    named = named_file(source, "vgg_path", VGG_VARIABLE)
    path = named or _standard_file()
    with blaming(path):
        tensors = pick_tensors(open_checkpoint(path), vgg_shapes(), "VGG16 without batch norm, as torchvision names it")
    if fingerprint(tensors) != FINGERPRINT:
        if named is None:
            raise CheckpointError(f"{path}: these are not the weights of {REPOSITORY}; delete the file and try again")
        warnings.warn(
            f"stylegan-fast: {path} is not torchvision's ImageNet VGG16, so distances will not match published LPIPS",
            stacklevel=3,
        )
    return tensors


def load_linear(source: Source | None = None) -> list[Tensor]:
    """Each stage's channel weights [C]: those of LPIPS 0.1, or of a file that the `lpips` package saved."""
    path = named_file(source, "model_path") or LINEAR
    with blaming(path):
        checkpoint = open_checkpoint(path)
        # The package numbers a layer 1 if dropout comes before it.
        ending = next((end for end in ("", ".model.0.weight") if f"lin0{end}" in checkpoint.tensors), ".model.1.weight")
        shapes = {f"lin{stage}{ending}": (1, width, 1, 1) for stage, (width, _) in enumerate(STAGES)}
        return [tensor.flatten() for tensor in pick_tensors(checkpoint, shapes, "LPIPS's linear layers for VGG")]


def _standard_file() -> Path:
    by_hand = cache_folder() / CACHED_NAME
    if by_hand.is_file():
        return by_hand
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(REPOSITORY, FILE, revision=REVISION), str):
        return Path(cached)
    try:
        # Offline, this fails at once, where the download would keep retrying.
        url = hub.hf_hub_url(REPOSITORY, FILE, revision=REVISION)
        hub.get_hf_file_metadata(url, token=False, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(REPOSITORY, FILE, revision=REVISION, token=False))
    except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
        raise CheckpointError(
            f"could not download VGG16 ({type(error).__name__}). Fetch {FILE} of {REPOSITORY} from the Hugging Face "
            f"hub some other way and put it at {by_hand}; or name it, or torchvision's vgg16 .pth file, in "
            f"{VGG_VARIABLE}"
        ) from error
