"""Finding what makes a generator draw a given image, and so what it cannot draw."""

from stylegan_fast.inversion.inverter import METHODS, Fit, Inverter
from stylegan_fast.inversion.missing import Missing, find_missing
from stylegan_fast.inversion.missing_figure import draw_missing
from stylegan_fast.inversion.results import Inversion, invert, invert_batches
from stylegan_fast.inversion.writing import write_inversions

__all__ = [
    "METHODS",
    "Fit",
    "Inversion",
    "Inverter",
    "Missing",
    "draw_missing",
    "find_missing",
    "invert",
    "invert_batches",
    "write_inversions",
]
