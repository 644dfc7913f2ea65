"""VGG weights for tests and benchmarks: random ones in the real format, or the real ones."""

import copy
import functools
import tempfile
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch

from stylegan_fast.errors import CheckpointError
from stylegan_fast.perception.lpips import LPIPS
from stylegan_fast.perception.vgg_weights import vgg_shapes


def random_vgg(seed=0):
    """A state dict under torchvision's names, whose activations keep their size from layer to layer."""
    random = torch.Generator().manual_seed(seed)
    return {
        name: torch.randn(shape, generator=random) * (0.1 if len(shape) == 1 else (2 / (9 * shape[1])) ** 0.5)
        for name, shape in vgg_shapes().items()
    }


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()  # removed when the process ends


@functools.cache
def random_vgg_file():
    """For `vgg_path=`, or for the variable `vgg_weights.VGG_VARIABLE`."""
    path = Path(_folder().name) / "vgg16.safetensors"
    safetensors.torch.save_file(random_vgg(), path)
    return path


@functools.cache
def _loaded(real):
    if real:
        return LPIPS()
    with warnings.catch_warnings(action="ignore"):  # that these are not ImageNet's weights
        return LPIPS(vgg_path=random_vgg_file())


def _copy(real, precision, spatial):
    model = copy.deepcopy(_loaded(real))
    model.precision, model.spatial = precision, spatial
    return model


def random_lpips(precision="auto", spatial=False):
    """A new `LPIPS` on the CPU, with random VGG weights and the real linear ones."""
    return _copy(False, precision, spatial)


def real_lpips(precision="auto", spatial=False):
    """For tests marked `real_weights`. It downloads VGG16, and skips the test only if that is out of reach."""
    try:
        return _copy(True, precision, spatial)
    except CheckpointError as error:
        if not str(error).startswith("could not download"):
            raise
        pytest.skip(str(error))
