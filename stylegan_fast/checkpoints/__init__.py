"""Finding, reading and writing model files.

`sources` turns a name or URL into a file, `containers` turns the file into named tensors without knowing any
architecture, and each module of `formats` declares how one project's tensors make a generator.
"""

from stylegan_fast.checkpoints.generators import describe, load_generator
from stylegan_fast.checkpoints.native import save_generator

__all__ = ["describe", "load_generator", "save_generator"]
