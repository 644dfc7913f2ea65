"""The networks that a run starts from, and views of them at the resolution that it has reached."""

import dataclasses
from pathlib import Path
from typing import Any, TypeVar

import torch

from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.discriminators import read_discriminator
from stylegan_fast.checkpoints.generators import read_generator
from stylegan_fast.checkpoints.reading import AbsentError
from stylegan_fast.checkpoints.sources import Source, blaming, locate
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.models.blueprint import build_generator, share_weights
from stylegan_fast.models.config import MAX_RESOLUTION, DiscriminatorConfig, GeneratorConfig, paper_widths
from stylegan_fast.models.declared import declared_weights
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator
from stylegan_fast.training.settings import ARCHITECTURE, CONFIGS, Settings

Network = TypeVar("Network", Generator, Discriminator)


def widths_for(resolution: int, fmap_base: int | None, fmap_max: int | None) -> tuple[int, ...]:
    resolution = require_count("resolution", resolution, 4, MAX_RESOLUTION)
    widths = paper_widths(resolution, fmap_base or 8192, fmap_max or 512)
    if not widths[-1]:
        raise InputError(f"fmap_base is {fmap_base}; at {resolution} px it must be at least {resolution // 2}")
    return widths


def new_generator(settings: Settings, resolution: int, c_dim: int) -> Generator:
    fields, size = CONFIGS[settings.config or "f"], settings.latent_dim or 512
    layers = settings.mapping_layers
    if layers is None:
        layers = 8 if fields.get("styles", True) else 0
    widths = widths_for(resolution, settings.fmap_base, settings.fmap_max)
    config = GeneratorConfig(size, c_dim, settings.channels or 3, widths, mapping_widths=(size,) * layers, **fields)
    return Generator(config)


def new_discriminator(G: Generator) -> Discriminator:
    """One whose widths mirror the generator's."""
    widths = G.config.widths
    return Discriminator(
        DiscriminatorConfig(G.c_dim, img_channels=G.img_channels, widths=widths, dense_width=widths[0])
    )


def pretrained(source: Source, settings: Settings) -> tuple[Generator, Discriminator | None, Path]:
    """A checkpoint's generator, its discriminator if that takes the same images and labels, and its file."""
    if given := [name for name in ARCHITECTURE if getattr(settings, name) is not None]:
        raise InputError(f"{given[0]} cannot be set when fine-tuning: {source} decides the architecture")
    path, credit = locate(source)
    with blaming(path):
        checkpoint = open_checkpoint(path)
        reading = read_generator(checkpoint, settings.resolution)
        G = _with_paper_gains(build_generator(reading.blueprint), reading.credit or credit)
        try:
            other = read_discriminator(checkpoint, G.img_resolution)
        except AbsentError:
            return G, None, path
        D = _with_paper_gains(other.build(), other.credit or credit)
    return G, D if (D.c_dim, D.img_channels) == (G.c_dim, G.img_channels) else None, path


def _with_paper_gains(network: Network, credit: str) -> Network:
    """The same function. Gains set Adam's effective rates, and some ports leave the mapping's to their optimiser."""
    config: Any = dataclasses.replace(network.config, gains=())
    rescaled = type(network)(config)
    rescaled.load_state_dict(network.state_dict())
    rescaled.credit = credit
    return rescaled


def view(network: Network, lod: float, resolution: int | None = None) -> Network:
    """A network over the very tensors of another, with only the blocks up to `resolution`, at `lod` of its own.

    A whole network takes and gives full-size images at any level of detail, which early training would mostly
    spend on copies of pixels.
    """
    blocks = (resolution or network.img_resolution).bit_length() - 2
    config: Any = dataclasses.replace(network.config, widths=network.config.widths[:blocks], lod=lod)
    with torch.device("meta"):
        part = type(network)(config, network.precision)
    share_weights(part, declared_weights(network))
    part.credit = network.credit
    return part.train(network.training)
