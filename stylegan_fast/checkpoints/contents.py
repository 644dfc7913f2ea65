"""Describing and converting all that a file holds."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

from stylegan_fast.checkpoints.containers import Checkpoint, open_checkpoint
from stylegan_fast.checkpoints.discriminators import DiscriminatorReading, read_discriminator
from stylegan_fast.checkpoints.generators import Reading, read_generator
from stylegan_fast.checkpoints.native import save_networks
from stylegan_fast.checkpoints.reading import AbsentError
from stylegan_fast.checkpoints.sources import Source, blaming, locate
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.models.blueprint import build_generator
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator


class _Contents(NamedTuple):
    """At least one network is there."""

    path: Path
    checkpoint: Checkpoint
    credit: str
    reading: Reading | DiscriminatorReading  # the generator's, if there is one
    generator: Generator | None
    discriminator: Discriminator | None
    discriminator_part: str
    problem: str  # why a discriminator that is there does not load


def describe(source: Source, *, resolution: int | None = None) -> dict[str, Any]:
    """What a file is and what it holds, as JSON types. A file with only a discriminator has no generator's keys."""
    found = _open(source, resolution)
    description: dict[str, Any] = {
        "path": str(found.path),
        "bytes": found.checkpoint.size,
        "container": found.checkpoint.container,
        "format": found.reading.format,
        "credit": found.credit,
        "discriminator": {"problem": found.problem} if found.problem else None,
    }
    if found.discriminator is not None:
        description["discriminator"] = _describe_network(found.discriminator, found.discriminator_part)
    if found.generator is not None:
        weights = found.reading.blueprint.weights
        description |= _describe_network(found.generator, found.reading.part) | {
            **{name: getattr(found.generator, name) for name in ("z_dim", "w_dim", "num_ws")},
            "stores_noise": any(name.endswith(".noise_const") for name in weights),
            "stores_w_avg": "mapping.w_avg" in weights,
        }
    return description


def convert(
    source: Source,
    output: str | os.PathLike[str],
    *,
    resolution: int | None = None,
    discriminator: bool = True,
    overwrite: bool = False,
) -> tuple[Generator | None, Discriminator | None]:
    """Writes the source's networks in our format, and returns them. A discriminator is left out only if asked."""
    found = _open(source, resolution)
    if discriminator and found.problem:
        raise CheckpointError(
            f"{found.path}: its discriminator does not load ({found.problem}); "
            "to convert the generator alone, pass --no-discriminator (discriminator=False)"
        )
    if not discriminator and found.generator is None:
        raise CheckpointError(f"{found.path}: the file holds only a discriminator, so nothing would be left")
    networks = found.generator, found.discriminator if discriminator else None
    save_networks(output, *networks, found.credit, overwrite)
    return networks


def _open(source: Source, resolution: int | None) -> _Contents:
    path, credit = locate(source)
    readings: list[Reading | DiscriminatorReading] = []
    generator, discriminator, part, problem = None, None, "", ""
    with blaming(path):
        checkpoint = open_checkpoint(path)
        try:
            readings.append(reading := read_generator(checkpoint, resolution))
            generator = build_generator(reading.blueprint)
        except AbsentError as error:
            no_generator = error
        try:
            readings.append(other := read_discriminator(checkpoint, resolution))
            discriminator, part = other.build(), other.part
        except AbsentError:
            if generator is None:
                raise no_generator from None
        except InputError as error:
            if generator is None:
                raise
            problem = "".join(c if c.isprintable() else " " for c in str(error))
    return _Contents(
        path, checkpoint, readings[0].credit or credit, readings[0], generator, discriminator, part, problem
    )


def _describe_network(network: Generator | Discriminator, part: str) -> dict[str, Any]:
    return {
        "part": part,
        "resolution": network.img_resolution,
        "channels": network.img_channels,
        "c_dim": network.c_dim,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "config": dataclasses.asdict(network.config),
    }
