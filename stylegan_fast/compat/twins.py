"""A twin is a second module over the same children, tensors and hooks, with our `forward` before its class's own."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from stylegan_fast.compat.engine import Engine
from stylegan_fast.compat.watch import Watch, plain_settings
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.executor import Executor


class Twin(nn.Module):
    """A subclass repeats the signature of one project's `forward`, and calls that where `_is_fused` says no."""

    _engine: Engine
    _watch: Watch
    _copied: Mapping[str, Any] = {}  # the original's settings, as last copied here. A stored model may have none.

    @property
    def executor(self) -> Executor:
        """As our own networks have, so that a metric can ask any of them for float32."""
        return self._engine.generator.synthesis.executor

    def _example(self) -> tuple[Any, ...]:
        """Arguments of a call that passes through every layer."""
        raise NotImplementedError

    def _is_fused(self) -> bool:
        # A compiler cannot follow the watch, DataParallel's replicas hold other tensors, and a slice of a
        # Sequential is built by its class, with no engine.
        if torch.compiler.is_compiling() or "_is_replica" in vars(self) or "_engine" not in vars(self):
            return False
        own, original = vars(self), vars(self._watch.modules[0])
        if changed := {key: original.get(key) for key, seen in self._copied.items() if original.get(key) != seen}:
            own.update(changed, _copied={**self._copied, **changed})
        return self._engine.can_replace(self._watch, altered=not self._copied.items() <= own.items())

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank_twin, type(self).__bases__, self.__getstate__()


class Project(NamedTuple):
    format: str  # its name in `FORMATS`
    read: Callable[[Any], Blueprint]  # from the live model
    parts: Mapping[str, type[Twin]]  # by the child's name; "" is the model itself


def make_twin(module: nn.Module, kind: type[Twin], engine: Engine) -> Twin:
    twin = _blank_twin(kind, type(module))
    vars(twin).update(module.__getstate__(), _engine=engine, _watch=Watch(module), _copied=plain_settings(module))
    return twin


def without_twins(module: nn.Module) -> nn.Module:
    """The module as its own project runs it."""
    if isinstance(module, Twin):
        return module._watch.modules[0]
    twins = {name: without_twins(child) for name, child in module.named_children() if isinstance(child, Twin)}
    return with_children(module, twins) if twins else module


def with_children(module: nn.Module, children: Mapping[str, nn.Module]) -> nn.Module:
    """A second module over the same tensors and hooks, with some children replaced."""
    other = object.__new__(type(module))
    vars(other).update(module.__getstate__(), _modules={**module._modules, **children})
    return other


def _blank_twin(kind: type, original: type) -> Twin:
    return object.__new__(_twin_class(kind, original))


@functools.cache
def _twin_class(kind: type, original: type) -> type[Twin]:
    return type(f"Fast{original.__name__}", (kind, original), {"__module__": __name__})
