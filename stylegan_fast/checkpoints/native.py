"""Our own format: state dicts in safetensors, with a versioned JSON description in the file's metadata."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stylegan_fast.checkpoints.containers import Checkpoint, unwrapped, write_tensors
from stylegan_fast.checkpoints.formats.assembly import DiscriminatorBlueprint
from stylegan_fast.checkpoints.reading import AbsentError
from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.files import user_path
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.config import DiscriminatorConfig, GeneratorConfig
from stylegan_fast.models.declared import declared_weights
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator
from stylegan_fast.records import versioned
from stylegan_kernels import Weight

KEY = "stylegan-fast"
TRAINING_KEY = "stylegan-fast training"  # of a run's state, which holds networks in another form
VERSION = 2  # 1 is a generator alone; 2 has a discriminator, and perhaps a generator
DISCRIMINATOR = "discriminator"  # its field in the description, and its tensors' prefix


def save_generator(
    G: Generator, path: str | os.PathLike[str], *, discriminator: Discriminator | None = None, overwrite: bool = False
) -> None:
    """Writes `G` and any `discriminator` in float32, with their `credit`. The file appears whole or not at all."""
    _check_type(G, GeneratorConfig, "Generator")
    if discriminator is not None:
        _check_type(discriminator, DiscriminatorConfig, "Discriminator")
    credits = dict.fromkeys(network.credit for network in (G, discriminator) if network is not None and network.credit)
    save_networks(path, G, discriminator, " ".join(credits), overwrite)


def save_discriminator(D: Discriminator, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes `D` alone, as `save_generator` does a generator."""
    _check_type(D, DiscriminatorConfig, "Discriminator")
    save_networks(path, None, D, D.credit, overwrite)


def save_networks(
    path: str | os.PathLike[str], G: Generator | None, D: Discriminator | None, credit: str, overwrite: bool
) -> None:
    path = user_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the file's name, such as {path / 'network.safetensors'}")
    header: dict[str, Any] = {"version": 1 if D is None else 2}
    tensors = {}
    for field, prefix, network in (("generator", "", G), (DISCRIMINATOR, f"{DISCRIMINATOR}.", D)):
        if network is None:
            continue
        if misfit := _misfit(network):
            raise InputError(
                f"{path} was not written: the {field} differs from its config at {misfit}. Merge any pruning, "
                "weight norm or adapter into the weights first"
            )
        header[field] = dataclasses.asdict(network.config)
        for name, weight in declared_weights(network).items():
            tensor = weight.stored.detach().to("cpu", torch.float32).clone(memory_format=torch.contiguous_format)
            if not tensor.isfinite().all():
                raise InputError(
                    f"{path} was not written: tensor {prefix}{name} has non-finite values (NaN or infinity)"
                )
            tensors[prefix + unwrapped(name)] = tensor
    write_tensors(path, tensors, KEY, header | {"credit": credit}, overwrite)


def read_header(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """None if the file is not ours."""
    if KEY not in checkpoint.metadata:
        return None
    with versioned(checkpoint.metadata[KEY], VERSION, f"its {KEY} metadata is damaged") as header:
        return header


def format_name(header: dict[str, Any]) -> str:
    return f"stylegan-fast, version {header['version']}"


def generator_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in checkpoint.tensors.items() if not name.startswith(f"{DISCRIMINATOR}.")}


def read(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> Blueprint:
    return Blueprint(*_read_network(tensors, header, "generator", GeneratorConfig, Generator))


def read_discriminator(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> DiscriminatorBlueprint:
    return DiscriminatorBlueprint(*_read_network(tensors, header, DISCRIMINATOR, DiscriminatorConfig, Discriminator))


def _read_network(
    tensors: Mapping[str, Tensor], header: dict[str, Any], field: str, config_type: type, model_type: type[nn.Module]
) -> tuple[Any, dict[str, Weight]]:
    if field not in header and not tensors:
        raise AbsentError(f"the file holds no {field}")
    try:
        config = config_type(**header[field])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise CheckpointError(f"its {field} config is missing or damaged ({error!s:.200})") from None
    declared, state = _declared_by(model_type, config), State(tensors)
    weights = {name: own._replace(stored=state.take(name, own.stored.ndim)) for name, own in declared.items()}
    state.check_all_read()
    return config, weights


def _misfit(network: Generator | Discriminator) -> str | None:
    """A tensor that only one of the network and its config has. A parametrized weight is saved as it is computed."""
    model_type: type[nn.Module] = Generator if isinstance(network.config, GeneratorConfig) else Discriminator
    declared = declared_weights(network)
    saved = {id(weight.stored) for weight in declared.values()}
    added = [name for name, p in network.named_parameters() if id(p) not in saved and ".parametrizations." not in name]
    odd = set(map(unwrapped, declared)) ^ _declared_by(model_type, network.config).keys()
    return min([*added, *odd], default=None)


def _declared_by(model_type: type[nn.Module], config: Any) -> dict[str, Weight]:
    with torch.device("meta"):
        return declared_weights(model_type(config))


def _check_type(network: Any, config_type: type, name: str) -> None:
    if not isinstance(getattr(network, "config", None), config_type):
        raise InputError(f"cannot save a {type(network).__name__}; expected a stylegan_fast.{name}")
