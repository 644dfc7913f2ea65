"""One reader for each project's network: a pure function from its state dict to a `Blueprint`.

Readers declare gains, flips and permutations over the very tensors that they are given, so all but WGAN-GP's also
serve for a live model's `state_dict(keep_vars=True)`. Their keyword arguments are the settings that no file stores.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from stylegan_fast.checkpoints.containers import Checkpoint
from stylegan_fast.checkpoints.formats import ganseeing, genforce, interfacegan, lernapparat, rosinality, wgan_gp
from stylegan_fast.checkpoints.formats.assembly import DiscriminatorBlueprint
from stylegan_fast.models.blueprint import Blueprint

Read = TypeVar("Read")


class Format(NamedTuple, Generic[Read]):
    name: str
    signature: str  # matches, from their start, tensor names that only this format has
    read: Callable[..., Read]
    # The reader's keyword arguments, from the rest of the file, the network's place in it and `resolution=`.
    settings: Callable[[Checkpoint, str, int | None], dict[str, Any]] = lambda *_: {}


FORMATS: tuple[Format[Blueprint], ...] = (
    Format(
        "genforce StyleGAN", r"synthesis\.layer\d+\.style\.weight", genforce.read_stylegan, genforce.stylegan_settings
    ),
    Format("genforce PGGAN", genforce.PGGAN, genforce.read_pggan, genforce.pggan_settings),
    Format("InterFaceGAN StyleGAN", r"synthesis\.layer\d+\.epilogue\.", interfacegan.read_stylegan),
    Format("InterFaceGAN PGGAN", r"output\d+\.wscale\.bias", interfacegan.read_pggan),
    Format("lernapparat StyleGAN", r"g_synthesis\.blocks\.", lernapparat.read),
    Format("rosinality StyleGAN", rosinality.GENERATOR, rosinality.read, rosinality.settings),
    Format("ganseeing PGGAN", r"(layer|features\.)\d+\.wscale\.b$", ganseeing.read),
    Format("ganseeing WGAN-GP", wgan_gp.SIGNATURE, wgan_gp.read),
)
DISCRIMINATOR_FORMATS: tuple[Format[DiscriminatorBlueprint], ...] = (
    Format("genforce", r"input\d+\.(weight|bias)$", genforce.read_discriminator, genforce.discriminator_settings),
    Format(
        "rosinality StyleGAN",
        r"from_rgb\.\d+\.(0\.)?conv\.weight_orig$",
        rosinality.read_discriminator,
        rosinality.discriminator_settings,
    ),
)
