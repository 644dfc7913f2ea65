"""What a pickled TensorFlow network was built from: a function's name, its arguments and its variables."""

import ast
import contextlib
import warnings
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stylegan_fast.checkpoints.pickles import Array, Network
from stylegan_fast.errors import CheckpointError

VERSIONS = (2, 3, 4)
MAX_SOURCE_CHARACTERS = 10**6


class Build(NamedTuple):
    function: str
    version: int
    arguments: dict[str, Any]  # what the training script passed
    defaults: dict[str, Any]  # from the embedded source, which people edit rather than pass an argument
    variables: dict[str, Tensor]  # a component's are under its name, as in "mapping/Dense0/bias"
    sources: list[str]  # of the network and its components; empty where the function could not be found

    @property
    def format_name(self) -> str:
        return f"NVIDIA TensorFlow {self.function}, version {self.version}"

    def settings(
        self, choices: Mapping[str, tuple[Any, ...]], numbers: Collection[str], ignored: Collection[str]
    ) -> dict[str, Any]:
        """Each of `choices` (its first value, unless stated) and the stated `numbers`. Refuses anything else."""
        for name in map(str, self.arguments):
            # The functions accept any argument; one that their source never mentions did nothing.
            unused = all(source and name not in source for source in self.sources)
            if name not in (*choices, *numbers, *ignored) and not unused:
                raise CheckpointError(f"build argument {name:.80} is not one of {self.function}'s in NVIDIA's code")
        stated, settings = self.defaults | self.arguments, {}
        for name, allowed in choices.items():
            if (value := stated.get(name, allowed[0])) not in allowed:
                raise CheckpointError(f"build argument {name} is {value!r:.80}; supported: {allowed}")
            settings[name] = allowed[allowed.index(value)]  # True for 1
        for name in numbers:
            if (value := stated.get(name)) is not None:
                if not (isinstance(value, int | float) and abs(value) < 2**62):
                    raise CheckpointError(f"build argument {name} is {value!r:.80}; expected a number")
                settings[name] = value
        return settings


def build_function(network: Network) -> str:
    return str(network.state.get("build_func_name")) if isinstance(network.state, dict) else ""


def read_build(network: Network) -> Build:
    try:
        state = network.state
        if (version := state["version"]) not in VERSIONS:
            newer = "; versions from 5 come from StyleGAN2-ADA" if isinstance(version, int) and version > 4 else ""
            raise CheckpointError(f"the network's state has version {version!r:.20}, but only 2 to 4 load{newer}")
        build = Build(build_function(network), version, {}, {}, {}, [])
        # The parent comes last: it passes its own arguments on in each call, over those of its components.
        parts = {f"{name}/": component.state for name, component in state.get("components", {}).items()} | {"": state}
        for part in parts.values():
            build.arguments.update(part["static_kwargs"])
        for prefix, part in parts.items():
            defaults = _defaults(part.get("build_module_src"), part["build_func_name"])
            build.sources.append(part["build_module_src"] if defaults else "")
            for name in defaults.keys() - build.arguments.keys():
                if build.defaults.setdefault(name, defaults[name]) != defaults[name]:
                    raise CheckpointError(f"build argument {name:.80} differs between the network's components")
            for name, value in part["variables"]:
                tensor = value.tensor() if isinstance(value, Array) else torch.tensor(float(value), device="cpu")
                build.variables[prefix + name] = tensor
    except CheckpointError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise CheckpointError(f"the network's state is damaged ({type(error).__name__}: {error!s:.80})") from error
    return build


def _defaults(source: Any, function: str) -> dict[str, Any]:
    """The literal defaults in a function's signature. The source is parsed, never compiled or run."""
    if not isinstance(source, str) or len(source) > MAX_SOURCE_CHARACTERS:
        return {}
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    defaults = {}
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and node.name == function:
            for argument, default in zip(reversed(node.args.args), reversed(node.args.defaults), strict=False):
                with contextlib.suppress(ValueError, TypeError):
                    defaults[argument.arg] = ast.literal_eval(default)
    return defaults
