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
_SETTINGS = ("options", "slope", "noise_stream", "kind", "group", "features")
_CONFIGURED = {"mapping": ("normalize_latents", "label_mode"), "synthesis": ("lod",)}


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
    names_folder, path = os.fspath(path).endswith("/"), user_path(path)
    if names_folder or path.is_dir():
        raise InputError(f"{path} is a folder; give the file's name, such as {path / 'network.safetensors'}")
    header: dict[str, Any] = {"version": 1 if D is None else 2}
    tensors = {}
    for field, prefix, network in (("generator", "", G), (DISCRIMINATOR, f"{DISCRIMINATOR}.", D)):
        if network is None:
            continue
        described = _on_meta(Generator if field == "generator" else Discriminator, network.config)
        if misfit := _misfit(network, described):
            raise InputError(
                f"{path} was not written: the {field} differs from its config at {misfit}. Merge any pruning, "
                "weight norm or adapter into the weights first, and take parts only from the same architecture"
            )
        header[field], forms = dataclasses.asdict(network.config), declared_weights(described)
        for name, weight in declared_weights(network).items():
            tensor = weight.stored.detach().to("cpu", torch.float32).clone(memory_format=torch.contiguous_format)
            if weight.gain != (gain := forms[unwrapped(name)].gain):  # its module came from another project's model
                tensor *= weight.gain / gain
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
    declared, state = declared_weights(_on_meta(model_type, config)), State(tensors)
    weights = {name: own._replace(stored=state.take(name, own.stored.ndim)) for name, own in declared.items()}
    state.check_all_read()
    return config, weights


def _misfit(network: nn.Module, described: nn.Module) -> str | None:
    """A tensor or a setting in which they differ. A parametrized weight is saved as it is computed."""
    saved = {id(weight.stored) for weight in declared_weights(network).values()}
    added = [name for name, p in network.named_parameters() if id(p) not in saved and ".parametrizations." not in name]
    found, expected = _layouts(network), _layouts(described)
    odd = [name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name)]
    settings = _settings(network)
    changed = [name for name, value in _settings(described).items() if settings.get(name) != value]
    return min(added or odd or changed, default=None)


def _layouts(network: nn.Module) -> dict[str, tuple[Any, ...]]:
    weights = declared_weights(network).items()
    return {unwrapped(name): (weight.stored.shape, weight.permutation, weight.flip) for name, weight in weights}


def _settings(network: nn.Module) -> dict[str, Any]:
    """What its parts took from a config, and read in each call."""
    found: dict[str, Any] = {}
    for place, part in network.named_modules():
        name, own = unwrapped(place), vars(part)
        found |= {f"{name}.{key}": own[key] for key in _SETTINGS if key in own}
        found |= {f"{name}.config.{key}": getattr(own.get("config"), key, None) for key in _CONFIGURED.get(name, ())}
    return found


def _on_meta(model_type: type[nn.Module], config: Any) -> nn.Module:
    with torch.device("meta"):
        return model_type(config)


def _check_type(network: Any, config_type: type, name: str) -> None:
    if not isinstance(getattr(network, "config", None), config_type):
        raise InputError(f"cannot save a {type(network).__name__}; expected a stylegan_fast.{name}")
