"""A run small enough to finish in a second: 2 kimg take it from 8 px, through a fade, to 16 px."""

import numpy as np
import torch

from stylegan_fast.training.state import STATE_NAME, read_state

SMALL = {"latent_dim": 4, "mapping_layers": 1, "fmap_max": 2, "batch_size": 200, "phase_kimg": 0.7, "device": "cpu"}
EVERYTHING = {"mirror": True, "augment": "color,translation,cutout", "r1_interval": 2, "snapshot_kimg": 1}


def pictures(count=30, size=16, channels=3):
    """The same bytes under every NumPy."""
    return (np.arange(count * size * size * channels) ** 2 % 251).astype(np.uint8).reshape(count, size, size, channels)


def assert_same_state(first, second):
    first, second = (read_state(folder / STATE_NAME) for folder in (first, second))
    assert first[:-1] == second[:-1]
    torch.testing.assert_close(first.tensors, second.tensors, rtol=0, atol=0)
