"""Loading the discriminator in any supported file."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_fast.checkpoints import native
from stylegan_fast.checkpoints.containers import Checkpoint, open_checkpoint
from stylegan_fast.checkpoints.formats import DISCRIMINATOR_FORMATS, nvlabs
from stylegan_fast.checkpoints.formats.assembly import DiscriminatorBlueprint
from stylegan_fast.checkpoints.reading import check_network, check_storage, choose
from stylegan_fast.checkpoints.sources import Source, blaming, locate
from stylegan_fast.checkpoints.tensorflow import build_function, read_build
from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import build
from stylegan_fast.models.discriminator import Discriminator

_USUAL_PLACE = re.compile(r"(?i)(?:^|\.)(d|net_?d|d_all|dis|disc|discriminator)(_ema|_state_dict)?\.")


class DiscriminatorReading(NamedTuple):
    format: str
    part: str  # where in the file the discriminator is
    blueprint: DiscriminatorBlueprint
    credit: str = ""

    def build(self) -> Discriminator:
        """In float32 on the CPU, frozen and in evaluation mode."""
        return build(Discriminator, *self.blueprint)


def load_discriminator(
    source: Source,
    device: torch.device | str | int | None = None,
    precision: str = "auto",
    *,
    resolution: int | None = None,
) -> Discriminator:
    """The discriminator in a checkpoint, frozen and in evaluation mode. The arguments are `load_generator`'s.

    Raises:
        CheckpointError: naming the file and the cause, which may be that it holds no discriminator.
    """
    device = resolve_device(device)
    path, credit = locate(source)
    with blaming(path):
        reading = read_discriminator(open_checkpoint(path), resolution)
        discriminator = reading.build()
    discriminator.precision, discriminator.credit = precision, reading.credit or credit
    with torch.inference_mode(False):
        return discriminator.to(device)


def read_discriminator(checkpoint: Checkpoint, resolution: int | None = None) -> DiscriminatorReading:
    """Raises `AbsentError` only if nothing in the file looks like a discriminator."""
    check_storage(checkpoint)
    tensors: Mapping[str, Tensor]
    if (header := native.read_header(checkpoint)) is not None:
        tensors, credit = checkpoint.part(native.DISCRIMINATOR), str(header.get("credit", ""))
        reading = DiscriminatorReading(
            native.format_name(header), "", native.read_discriminator(tensors, header), credit
        )
    elif checkpoint.networks:
        places = [place for place, net in checkpoint.networks.items() if place == "D" or build_function(net)[:1] == "D"]
        part = choose(checkpoint, places, None, "discriminator")
        network = read_build(checkpoint.networks[part])
        reading, tensors = (
            DiscriminatorReading(network.format_name, part, nvlabs.read_discriminator(network)),
            network.variables,
        )
    else:
        found = {place: format for format in DISCRIMINATOR_FORMATS for place in checkpoint.parts(format.signature)}
        if not found and (name := next(filter(_USUAL_PLACE.search, checkpoint.tensors), None)):
            raise CheckpointError(f"the file's discriminator is not of a known format: it starts with {name:.200}")
        part = choose(checkpoint, list(found), None, "discriminator")
        format, tensors = found[part], checkpoint.part(part)
        blueprint = format.read(tensors, **format.settings(checkpoint, part, resolution))
        reading = DiscriminatorReading(format.name, part, blueprint)

    config = reading.blueprint.config
    widths = config.outputs, config.img_channels, config.dense_width, *config.widths
    check_network("discriminator", tensors, widths, config.img_resolution, resolution)
    return reading
