"""Training and fine-tuning StyleGAN, and training attribute classifiers."""

from stylegan_fast.training.classifiers import train_classifiers
from stylegan_fast.training.running import train
from stylegan_fast.training.settings import Settings

__all__ = ["Settings", "train", "train_classifiers"]
