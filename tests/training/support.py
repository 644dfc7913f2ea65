"""A run small enough to finish in a second: 2 kimg take it from 8 px, through a fade, to 16 px."""

import math

import numpy as np
import torch

from stylegan_fast.training.schedule import Moment
from stylegan_fast.training.settings import Settings
from stylegan_fast.training.state import STATE_NAME, read_state
from stylegan_fast.training.trainer import Batch, Trainer
from tests.support import TINY, random_discriminator, tiny_generator

SMALL = {"latent_dim": 4, "mapping_layers": 1, "fmap_max": 2, "batch_size": 200, "phase_kimg": 0.7, "device": "cpu"}
EVERYTHING = {"mirror": True, "augment": "color,translation,cutout", "r1_interval": 2, "snapshot_kimg": 1}


def pictures(count=30, size=16, channels=3):
    """The same bytes under every NumPy."""
    return (np.arange(count * size * size * channels) ** 2 % 251).astype(np.uint8).reshape(count, size, size, channels)


def assert_same_state(first, second):
    first, second = (read_state(folder / STATE_NAME) for folder in (first, second))
    assert first[:-1] == second[:-1]
    torch.testing.assert_close(first.tensors, second.tensors, rtol=0, atol=0)


def tiny_trainer(device="cpu", **settings):
    D = random_discriminator(widths=TINY["widths"], dense_width=8)
    return Trainer(tiny_generator().to(device), D.to(device), Settings(**settings))


def step(trainer, lod=0.0, batch=4):
    size = 16 >> math.floor(lod)
    images = torch.randint(256, (batch, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))
    found = trainer.step(Batch(images.to(trainer.G.device)), Moment(lod, size, batch, 1e-9))
    return found, images


def last_gradient(trainer, name):
    """With a beta of 0, Adam's first moment is the gradient."""
    state = trainer.optimizers[name].state
    return torch.cat([state[p]["exp_avg"].flatten() for p in getattr(trainer, name).parameters() if p in state])[None]
