"""Measuring many checkpoints. The package is not called `sweep`, which would hide the function of that name."""

from stylegan_fast.sweeping.running import sweep
from stylegan_fast.sweeping.table import Row, Sweep

__all__ = ["Row", "Sweep", "sweep"]
