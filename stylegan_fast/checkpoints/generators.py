"""Loading and describing the generator in any supported file."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stylegan_fast.checkpoints import native
from stylegan_fast.checkpoints.containers import Checkpoint, open_checkpoint
from stylegan_fast.checkpoints.formats import FORMATS, nvlabs
from stylegan_fast.checkpoints.pickles import ONLY_V1
from stylegan_fast.checkpoints.sources import Source, blaming, locate
from stylegan_fast.checkpoints.tensorflow import build_function, read_build
from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint, build_generator
from stylegan_fast.models.generator import Generator

MAX_WIDTH = 2**15

_AVERAGED = re.compile(r"(?i)(^|[._])(gs|ema|smooth|running|avg|average)($|[._])")
_UNSUPPORTED = {
    r"synthesis\.input\.freqs": f"this is a StyleGAN3 generator; {ONLY_V1}",
    r"torgb\.affine\.|conv\.modulation\.|synthesis\.early_layer\.": f"this is a StyleGAN2 generator; {ONLY_V1}",
    r"synthesis\.b4\.conv0\.bias": "this is a bare stylegan-fast state dict, with no config; use save_generator",
}


class Reading(NamedTuple):
    format: str
    part: str  # where in the file the generator is
    blueprint: Blueprint
    credit: str = ""


def load_generator(
    source: Source = "demo",
    device: torch.device | str | int | None = None,
    precision: str = "auto",
    *,
    resolution: int | None = None,
) -> Generator:
    """The generator in a checkpoint, frozen and in evaluation mode; its weight average, if the file has one.

    Args:
        source: a path, an http(s) URL, or a name such as "demo" or "ffhq". No code from the file is run.
        device: by default a GPU if there is one, else the CPU.
        precision: "auto", "float16" or "float32".
        resolution: the image size, for a format that does not store it; any other file must have that size.

    Raises:
        CheckpointError: naming the file and the cause.
    """
    device = resolve_device(device)
    path, credit = locate(source)
    with blaming(path):
        reading = read_generator(open_checkpoint(path), resolution)
        generator = build_generator(reading.blueprint)
    generator.precision = precision
    generator.credit = reading.credit or credit  # so that a converted copy keeps its licence
    with torch.inference_mode(False):
        return generator.to(device)


def describe(source: Source, *, resolution: int | None = None) -> dict[str, Any]:
    """What a file is and what generator it holds, as JSON types. It fails wherever `load_generator` would."""
    path, credit = locate(source)
    with blaming(path):
        checkpoint = open_checkpoint(path)
        reading = read_generator(checkpoint, resolution)
        generator = build_generator(reading.blueprint)
    config = generator.config
    return {
        "path": str(path),
        "bytes": checkpoint.size,
        "container": checkpoint.container,
        "format": reading.format,
        "part": reading.part,
        "resolution": config.img_resolution,
        "channels": config.img_channels,
        **{name: getattr(config, name) for name in ("z_dim", "c_dim", "w_dim", "num_ws")},
        "parameters": sum(parameter.numel() for parameter in generator.parameters()),
        "stores_noise": any(name.endswith(".noise_const") for name in reading.blueprint.weights),
        "stores_w_avg": "mapping.w_avg" in reading.blueprint.weights,
        "credit": reading.credit or credit,
        "config": dataclasses.asdict(config),
    }


def read_generator(checkpoint: Checkpoint, resolution: int | None = None, part: str | None = None) -> Reading:
    """The generator at `part`, such as "G" or "generator"; by default the only one, or else the averaged one."""
    _check_storage(checkpoint)
    tensors: Mapping[str, Tensor]
    if (header := native.read_header(checkpoint)) is not None:
        name, tensors = f"stylegan-fast, version {header['version']}", checkpoint.tensors
        reading = Reading(name, "", native.read(checkpoint, header), str(header.get("credit", "")))
    elif checkpoint.networks:
        generators = [place for place, net in checkpoint.networks.items() if build_function(net).startswith("G")]
        part = _choose(checkpoint, generators, part)
        build = read_build(checkpoint.networks[part])
        name, tensors = f"NVIDIA TensorFlow {build.function}, version {build.version}", build.variables
        reading = Reading(name, part, nvlabs.read(build))
    else:
        for signature, explanation in _UNSUPPORTED.items():
            if checkpoint.parts(signature):
                raise CheckpointError(explanation)
        found = {place: format for format in FORMATS for place in checkpoint.parts(format.signature)}
        part = _choose(checkpoint, list(found), part)
        format, tensors = found[part], checkpoint.part(part)
        reading = Reading(format.name, part, format.read(tensors, **format.settings(checkpoint, part, resolution)))

    config = reading.blueprint.config
    if resolution not in (None, config.img_resolution):
        raise CheckpointError(f"resolution is {resolution!r}, but the file's generator is {config.img_resolution} px")
    if (
        widest := max(config.z_dim, config.c_dim, config.img_channels, *config.widths, *config.mapping_widths)
    ) > MAX_WIDTH:
        raise CheckpointError(f"a layer is {widest:,} wide; the limit is {MAX_WIDTH:,}")
    for name, tensor in tensors.items():  # building checks this too, but under our names instead of the file's
        if tensor.is_floating_point() and not tensor.float().isfinite().all():
            raise CheckpointError(f"tensor {name:.200} has non-finite values (NaN or infinity)")
    return reading


def _choose(checkpoint: Checkpoint, places: list[str], wanted: str | None) -> str:
    if wanted is not None:
        places = [place for place in places if place == wanted]
    if not places:
        names = [f"{place} ({build_function(net)})".strip() for place, net in checkpoint.networks.items()]
        held = ", ".join([*names, *checkpoint.tensors][:4])
        contents = f"its contents start with {held:.300}" if held else "it has no tensors"
        raise CheckpointError(f"the file holds no StyleGAN or Progressive GAN generator of a known format: {contents}")
    best = [place for place in places if _AVERAGED.search(place)] or places
    if len(best) > 1:
        raise CheckpointError(f"the file holds several generators ({', '.join(best):.300}); save one of them alone")
    return best[0]


def _check_storage(checkpoint: Checkpoint) -> None:
    """Strides let a few bytes stand for a tensor of any size, and a sparse or meta tensor has no plain values."""
    for name, tensor in checkpoint.tensors.items():
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
            raise CheckpointError(f"tensor {name:.200} is sparse, quantised or has no data")
    # Tied weights share their bytes, and a zip may have been compressed; hence the margin.
    if (values := sum(tensor.numel() for tensor in checkpoint.tensors.values())) > 2 * checkpoint.size + 2**20:
        raise CheckpointError(f"its tensors claim {values:,} values, too many for a file of {checkpoint.size:,} bytes")
