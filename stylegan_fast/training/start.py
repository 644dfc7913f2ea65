"""What a run starts from: its networks, and the settings that they and the images decide."""

import dataclasses
from typing import Any, NamedTuple

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.data import ImageSet
from stylegan_fast.errors import InputError
from stylegan_fast.fingerprints import file_fingerprint
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator
from stylegan_fast.scopes import seeded
from stylegan_fast.training import networks
from stylegan_fast.training.reals import default_resolution, label_width, require_labels
from stylegan_fast.training.settings import Settings

WARMUP_KIMG = 10  # for a new discriminator to catch up with a trained generator


class Start(NamedTuple):
    G: Generator
    D: Discriminator
    settings: Settings  # with the defaults filled in
    fingerprint: str | None = None  # of the checkpoint


def starting_point(images: ImageSet, settings: Settings, network: Source | None) -> Start:
    """New networks for these images, or those of the checkpoint `network`. They are on the CPU."""
    with seeded(settings.seed):
        return _new(images, settings) if network is None else _tuned(network, images, settings)


def _new(images: ImageSet, settings: Settings) -> Start:
    resolution = default_resolution(images, 1024) if settings.resolution is None else settings.resolution
    G = networks.new_generator(settings, resolution, label_width(images) if settings.labels else 0)
    defaults = {"config": "f", "latent_dim": G.z_dim, "fmap_base": 8192, "fmap_max": 512, "channels": G.img_channels}
    settings = _filled(settings, mapping_layers=G.mapping.num_layers, warmup_kimg=0, **defaults)
    return Start(G, networks.new_discriminator(G), _completed(settings, G, mixes=settings.config == "f"))


def _tuned(source: Source, images: ImageSet, settings: Settings) -> Start:
    G, D, path = networks.pretrained(source, settings)
    if settings.labels and not G.c_dim:
        raise InputError(f"{source} takes no labels, and fine-tuning cannot add them; leave out --labels (labels=)")
    if G.c_dim:
        width, are_classes = label_width(images), require_labels(images).ndim == 1
        if width > G.c_dim or (width < G.c_dim and not are_classes):
            raise InputError(f"{source} takes {G.c_dim} labels, but {images.description} has {width}")
    settings = _filled(settings, warmup_kimg=WARMUP_KIMG if D is None else 0)
    settings = _completed(settings, G, mixes=G.config.styles)
    return Start(G, D or networks.new_discriminator(G), settings, file_fingerprint(path))


def _completed(settings: Settings, G: Generator, mixes: bool) -> Settings:
    if settings.mixing and not G.config.styles:
        raise InputError(f"mixing is {settings.mixing}, but this generator has no styles to mix")
    settings = dataclasses.replace(settings, resolution=G.img_resolution, labels=bool(G.c_dim))
    return _filled(settings, mixing=0.9 if mixes else 0)


def _filled(settings: Settings, **defaults: Any) -> Settings:
    """So that leaving an option out and stating its default are the same run."""
    return dataclasses.replace(settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None})
