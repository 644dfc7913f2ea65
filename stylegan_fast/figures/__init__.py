"""The StyleGAN paper's figures, labelled, for any generator. Still figures are Pillow images."""

from stylegan_fast.figures.interpolation import interpolate, interpolation_frames
from stylegan_fast.figures.mixing import mix
from stylegan_fast.figures.saving import save_figure, save_video
from stylegan_fast.figures.stochastic import noise
from stylegan_fast.figures.truncation import truncate

__all__ = ["interpolate", "interpolation_frames", "mix", "noise", "save_figure", "save_video", "truncate"]
