"""Noticing, in microseconds, that someone has changed a module that fused calls pass over."""

import functools
import inspect
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
READ_IN_EACH_CALL = ("training", "noise", "randomize_noise")


def own_hooks(hooks: dict[int, Any]) -> dict[int, Any]:
    """Those that are part of the architecture: rosinality's layers scale their weights in one."""
    return {key: hook for key, hook in hooks.items() if type(hook).__name__ == "EqualLR"}


class _Entries(NamedTuple):
    """Dictionary entries as parallel lists, which `map` reads with no Python loop."""

    homes: list[dict[str, Any]]
    keys: list[str]

    def values(self) -> Iterator[Any]:
        return map(dict.get, self.homes, self.keys)


class _Index(NamedTuple):
    settings: _Entries
    tensors: _Entries
    empty: list[dict[Any, Any]]
    counted: list[dict[Any, Any]]


class _Methods:
    """Those of some classes, as they are now. A stored model takes them as they are when it is loaded."""

    def __init__(self, classes: Iterable[type]) -> None:
        self.classes = list(dict.fromkeys(classes))
        generic = set(dir(nn.Module)) - {"forward"}
        methods = [(cls, name) for cls in self.classes for name, _ in inspect.getmembers(cls, inspect.isfunction)]
        self.owners = [cls for cls, name in methods if name not in generic]
        self.names = [name for _, name in methods if name not in generic]
        self.expected = list(map(getattr, self.owners, self.names))

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Methods":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, (self.classes,)

    def are_patched(self) -> bool:
        return list(map(getattr, self.owners, self.names, itertools.repeat(None))) != self.expected


class Watch:
    """Over a module and all that it holds. Hooks on the module itself are not its concern: those still run."""

    types: Sequence[type] = ()  # a stored model may have neither
    methods = _Methods(())

    def __init__(self, root: nn.Module) -> None:
        self.modules = list(root.modules())
        self.types = list(map(type, self.modules))
        self.methods = _Methods(self.types)
        self.settings = [(module, key, value) for module in self.modules for key, value in _settings(module).items()]
        self.expected = [value for *_, value in self.settings]
        self.tensor_names = [[*module._parameters, *module._buffers] for module in self.modules]
        self.children = [len(module._modules) for module in self.modules]
        self.hooks = [[len(own_hooks(getattr(module, kind))) for kind in HOOKS] for module in self.modules[1:]]
        self.noise_sources: list[Any] = [module for module in self.modules if "Noise" in type(module).__name__]
        self.remember_tensors()

    def __getstate__(self) -> dict[str, Any]:
        # A copied module has a new __dict__ and its tensors new versions, so the copy looks both up again.
        state = {name: value for name, value in vars(self).items() if name != "index"}
        return state | {"versions": None}

    @functools.cached_property
    def index(self) -> tuple[_Index, list[int]]:
        sized = [(module._modules, count) for module, count in zip(self.modules, self.children, strict=True)]
        for module, counts in zip(self.modules[1:], self.hooks, strict=True):
            sized += [(getattr(module, kind), count) for kind, count in zip(HOOKS, counts, strict=True)]
        settings = _Entries(
            [module._modules if isinstance(value, nn.Module) else vars(module) for module, _, value in self.settings],
            [key for _, key, _ in self.settings],
        )
        tensors = _Entries([], [])
        for module, names in zip(self.modules, self.tensor_names, strict=True):
            tensors.homes.extend(module._buffers if name in module._buffers else module._parameters for name in names)
            tensors.keys.extend(names)
        empty, counted = [home for home, count in sized if not count], [home for home, count in sized if count]
        return _Index(settings, tensors, empty, counted), [count for _, count in sized if count]

    def is_altered(self) -> bool:
        """Whether a module has a new hook, method, class, child or setting."""
        index, counts = self.index
        return (
            any(index.empty)
            or list(map(len, index.counted)) != counts
            or list(index.settings.values()) != self.expected
            or any(map(operator.is_not, map(type, self.modules), self.types))
            or self.methods.are_patched()
        )

    def has_new_tensors(self) -> bool:
        """Whether a tensor has been replaced, as `.to()` does with buffers, or a blur kernel written to."""
        replaced = any(map(operator.is_not, self.index[0].tensors.values(), self.tensors))
        return replaced or [kernel._version for kernel in self.blurs] != self.versions

    def remember_tensors(self) -> None:
        buffers = [buffer for module in self.modules for buffer in module._buffers.values() if buffer is not None]
        self.blurs: list[Tensor] = [b for b in buffers if b.shape[2:] == (3, 3) and not b.is_inference()]
        self.versions = [kernel._version for kernel in self.blurs]
        self.tensors = list(self.index[0].tensors.values())


def _settings(module: nn.Module) -> dict[str, Any]:
    return plain_settings(module) | module._modules | {"forward": None}


def plain_settings(module: nn.Module) -> dict[str, Any]:
    return {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, int | float | str | tuple | None) and key[0] != "_" and key not in READ_IN_EACH_CALL
    }
