"""Helpers for tests that compare uint8 images."""

import io
import tarfile

import numpy as np
import torch
from PIL import Image

import stylegan_fast as sf


def nvidia_images(G, seeds, c=None, noise_mode="const", **options):
    """One seed at a time, by the published recipe."""
    z = [torch.from_numpy(np.random.RandomState(seed).randn(1, G.z_dim)) for seed in seeds]
    return to_bytes(torch.cat([G(row, c, noise_mode=noise_mode, **options) for row in z]))


def to_bytes(images):
    return (images.permute(0, 2, 3, 1) * 127.5 + 128).clamp(0, 255).to(torch.uint8).numpy()


def sampled(*arguments, **options):
    return np.concatenate(list(sf.sample(*arguments, **options)))


def assert_same_images(actual, expected):
    """Batches round differently in float32, which now and then tips a value into the next level."""
    actual, expected = (np.asarray(images).astype(int) for images in (actual, expected))
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= 1
    assert (actual != expected).mean() < 0.01


def read_image(file):
    with Image.open(file) as image:
        return np.atleast_3d(image)


def read_images(folder, format, size=16):
    """What `write_samples` stored, in order."""
    if format == "npy":
        return np.load(folder / "images.npy")
    if format == "grid":
        grid = read_image(folder / "grid.png")
        return np.stack(
            [tile for row in np.vsplit(grid, len(grid) // size) for tile in np.hsplit(row, row.shape[1] // size)]
        )
    if format in ("png", "jpg"):
        return np.stack([read_image(path) for path in sorted(folder.glob(f"seed*.{format}"))])
    images = []
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as shard:
            images += [read_image(io.BytesIO(shard.extractfile(member).read())) for member in shard]
    return np.stack(images)
