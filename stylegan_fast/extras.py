"""Importing the libraries that only an extra installs."""

import importlib
import shlex
import sys
from typing import Any

from stylegan_fast.errors import InputError

# As in pyproject.toml. An error names these, since pip would look for stylegan-fast itself on PyPI, where it is not.
EXTRAS = {
    "dinov2": ["transformers>=5.27"],
    "segmentation": ["torchvision>=0.26", "transformers>=5.27"],
    "separability": ["scikit-learn>=1.4"],
    "video": ["imageio-ffmpeg>=0.5"],
}


def import_extra(module: str, extra: str, feature: str) -> Any:
    """The error gives this very Python's pip: under `scripts/run`, the one on PATH belongs to another environment."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = shlex.join([sys.executable, "-m", "pip", "install", *EXTRAS[extra]])
        raise InputError(f"{feature} needs the {extra} extra ({error}); install it with: {command}") from None
