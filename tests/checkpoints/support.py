"""Editable copies of the reference checkpoints."""

import pickle
import sys
import types
from unittest import mock

import numpy as np
import pytest
import torch

from stylegan_fast import CheckpointError, load_generator
from tests.support import GOLDEN

CASES = sorted(path.parent.name for path in GOLDEN.glob("*/expected.npz"))


def golden_file(case):
    (path,) = (path for path in (GOLDEN / case).iterdir() if path.name != "expected.npz")
    return path


def expected(case):
    return {key: torch.from_numpy(value) for key, value in np.load(GOLDEN / case / "expected.npz").items()}


def state_dict(case):
    content = torch.load(golden_file(case), weights_only=True)
    return dict(content.get("generator_smooth") or content.get("g_running") or content)


def images(generator):
    z = torch.randn(2, generator.z_dim, generator=torch.Generator().manual_seed(1))
    return generator(z, torch.eye(generator.c_dim)[[0, 1]] if generator.c_dim else None, 0.8, noise_mode="const")


def load(source, **options):
    return load_generator(source, "cpu", **options)


def refusal(source, **options):
    """The cause that the error gives after naming the file."""
    with pytest.raises(CheckpointError) as caught:
        load(source, **options)
    message = str(caught.value)
    assert message.startswith(str(source))
    assert "\n" not in message
    return message.removeprefix(str(source))


def saved(content, path, **options):
    torch.save(content, path, **options)
    return path


class Network:
    """Pickles as NVIDIA's class does, with the state as its attributes."""

    __module__ = "dnnlib.tflib.network"

    def parts(self):
        return [self, *getattr(self, "components", {}).values()]

    def configure(self, **arguments):
        for part in self.parts():
            part.static_kwargs.update(arguments)
        return self

    def edit(self, change):
        """`change(name, value)` gives a variable's new value, or None to drop it."""
        for part in self.parts():
            changed = [(name, change(name, value)) for name, value in part.variables]
            part.variables = [(name, value) for name, value in changed if value is not None]
        return self


def _as_nvidia():
    module = types.SimpleNamespace(Network=Network, __spec__=None)
    return mock.patch.dict(sys.modules, dict.fromkeys(("dnnlib", "dnnlib.tflib", Network.__module__, "tfutil"), module))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return Network if name == "Network" else super().find_class(module.replace(".core", "._core"), name)


def networks(case):
    """G, D and Gs."""
    with golden_file(case).open("rb") as file:
        return _Unpickler(file).load()


def pickled(content, path, protocol=4):
    with _as_nvidia():
        path.write_bytes(pickle.dumps(content, protocol))
    return path
