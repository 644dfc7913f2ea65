"""Importing PyTorch for a command, which is most of a short command's time."""

import gc
import importlib
import sys
from typing import Any

from stylegan_fast.cli.parsing import StrictCommand


class Command(StrictCommand):
    def invoke(self, ctx: Any) -> Any:
        if "torch" not in sys.modules:
            # Its objects outlast the command. Searching them for cycles, now and at exit, takes most of a second.
            gc.disable()
            try:
                importlib.import_module("torch")
            finally:
                gc.freeze()
                gc.enable()
        return super().invoke(ctx)
