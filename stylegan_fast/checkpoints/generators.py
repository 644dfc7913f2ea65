"""Loading the generator in any supported file."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_fast.checkpoints import native
from stylegan_fast.checkpoints.containers import Checkpoint, open_checkpoint
from stylegan_fast.checkpoints.formats import FORMATS, nvlabs
from stylegan_fast.checkpoints.pickles import ONLY_V1
from stylegan_fast.checkpoints.reading import check_network, check_storage, choose
from stylegan_fast.checkpoints.sources import Source, blaming, locate
from stylegan_fast.checkpoints.tensorflow import build_function, read_build
from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint, build_generator
from stylegan_fast.models.generator import Generator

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


def read_generator(checkpoint: Checkpoint, resolution: int | None = None, part: str | None = None) -> Reading:
    """The generator at `part`, such as "G" or "generator"; by default the only one, or else the averaged one."""
    check_storage(checkpoint)
    tensors: Mapping[str, Tensor]
    if (header := native.read_header(checkpoint)) is not None:
        name, tensors = native.format_name(header), native.generator_tensors(checkpoint)
        reading = Reading(name, "", native.read(tensors, header), str(header.get("credit", "")))
    elif checkpoint.networks:
        generators = [place for place, net in checkpoint.networks.items() if build_function(net).startswith("G")]
        part = choose(checkpoint, generators, part, "generator")
        build = read_build(checkpoint.networks[part])
        name, tensors = build.format_name, build.variables
        reading = Reading(name, part, nvlabs.read(build))
    else:
        if native.TRAINING_KEY in checkpoint.metadata:
            raise CheckpointError("this is the state that `train` resumes from; pass a network-snapshot file beside it")
        for signature, explanation in _UNSUPPORTED.items():
            if checkpoint.parts(signature):
                raise CheckpointError(explanation)
        found = {place: format for format in FORMATS for place in checkpoint.parts(format.signature)}
        part = choose(checkpoint, list(found), part, "generator")
        format, tensors = found[part], checkpoint.part(part)
        reading = Reading(format.name, part, format.read(tensors, **format.settings(checkpoint, part, resolution)))

    config = reading.blueprint.config
    widths = config.z_dim, config.c_dim, config.img_channels, *config.widths, *config.mapping_widths
    check_network("generator", tensors, widths, config.img_resolution, resolution)
    return reading
