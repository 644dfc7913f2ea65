"""Changing a caller's objects for the length of a block, and leaving them as they were."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch


@contextlib.contextmanager
def assigned(owners: Iterable[Any], name: str, value: Any) -> Iterator[None]:
    """Within the block, each owner's attribute `name` is `value`."""
    with contextlib.ExitStack() as undo:
        for owner in owners:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def evaluating(function: Any) -> contextlib.AbstractContextManager[None]:
    """A module is in evaluation mode, or batch norm and dropout would make a result depend on the batch."""
    modules = function.modules() if isinstance(function, torch.nn.Module) else ()
    return assigned([module for module in modules if module.training], "training", False)


@contextlib.contextmanager
def default_modes() -> Iterator[None]:
    """Whatever the caller has set: no inference mode, no autocast, and float32 for new tensors."""
    with contextlib.ExitStack() as undo:
        if (dtype := torch.get_default_dtype()) != torch.float32:  # it is the whole process's, so seldom touched
            undo.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield


def random_state_kept(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """That of the CPU and of `device` is put back afterwards."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Networks made inside are on the CPU and depend on `seed` alone. The caller's random state is kept."""
    with torch.random.fork_rng([]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield
