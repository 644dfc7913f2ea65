"""Importing the libraries that only an extra installs."""

import importlib
import shlex
import sys
from typing import Any

from stylegan_fast.errors import InputError


def import_extra(module: str, extra: str, feature: str) -> Any:
    """The error gives this very Python's pip: under `scripts/run`, the one on PATH belongs to another environment."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = shlex.join([sys.executable, "-m", "pip", "install", f"stylegan-fast[{extra}]"])
        raise InputError(f"{feature} needs the {extra} extra ({error}); install it with: {command}") from None
