"""Our own format: the state dict in safetensors, with a versioned JSON description in the file's metadata."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from stylegan_fast.checkpoints.containers import Checkpoint, unwrapped
from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.files import atomic_path
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.config import GeneratorConfig
from stylegan_fast.models.declared import declared_weights
from stylegan_fast.models.generator import Generator

KEY = "stylegan-fast"  # the only one: safetensors writes several in a random order
VERSION = 1


def save_generator(G: Generator, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes `G` in float32, with the text of `G.credit` if it has one. The file appears whole or not at all."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for a name such as ~draft)
    if not isinstance(getattr(G, "config", None), GeneratorConfig):
        raise InputError(f"cannot save a {type(G).__name__}; expected a stylegan_fast.Generator")
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the file's name, such as {path / 'generator.safetensors'}")
    tensors = {}
    for name, weight in declared_weights(G).items():
        tensor = weight.stored.detach().to("cpu", torch.float32).clone(memory_format=torch.contiguous_format)
        if not tensor.isfinite().all():
            raise InputError(f"{path} was not written: tensor {name} has non-finite values (NaN or infinity)")
        tensors[unwrapped(name)] = tensor
    header = {"version": VERSION, "generator": dataclasses.asdict(G.config), "credit": G.credit}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path, overwrite=overwrite) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {KEY: json.dumps(header)}))


def read_header(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """None if the file is not ours."""
    if KEY not in checkpoint.metadata:
        return None
    try:
        header = json.loads(checkpoint.metadata[KEY])
        version = header["version"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise CheckpointError(f"its {KEY} metadata is damaged") from None
    if version != VERSION:
        raise CheckpointError(
            f"the file has format version {version!r:.20}, but this release reads {VERSION}; upgrade stylegan-fast"
        )
    return header


def read(checkpoint: Checkpoint, header: dict[str, Any]) -> Blueprint:
    try:
        config = GeneratorConfig(**header["generator"])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise CheckpointError(f"its generator config is missing or damaged ({error!s:.200})") from None
    with torch.device("meta"):
        declared = declared_weights(Generator(config))
    state = State(checkpoint.tensors)
    weights = {name: own._replace(stored=state.take(name, own.stored.ndim)) for name, own in declared.items()}
    state.check_all_read()
    return Blueprint(config, weights)
