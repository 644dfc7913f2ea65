"""Finding, reading and writing model files.

`sources` turns a name or URL into a file, `containers` turns the file into named tensors without knowing any
architecture, and each module of `formats` declares how one project's tensors make a network.
"""

from stylegan_fast.checkpoints.contents import convert, describe
from stylegan_fast.checkpoints.discriminators import load_discriminator
from stylegan_fast.checkpoints.generators import load_generator
from stylegan_fast.checkpoints.native import save_discriminator, save_generator

__all__ = ["convert", "describe", "load_discriminator", "load_generator", "save_discriminator", "save_generator"]
