"""Telling one function of the user's from another, so that a stored result is never taken for the wrong one's."""

import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import re
import secrets
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from stylegan_fast.fingerprints import file_fingerprint, fingerprint
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator
from stylegan_fast.models.hooks import is_stock
from stylegan_fast.scopes import evaluating

ONE_OFF = re.compile(r"one-off-[0-9a-f]{16}")  # the fingerprint of a function that cannot be known again

_OURS = ("stylegan_fast", "stylegan_kernels")
_UNTRACEABLE = {"eval", "exec", "globals", "open", "__import__"}


def one_off() -> str:
    return f"one-off-{secrets.token_hex(8)}"


def definition(function: Any) -> Any:
    """The function itself, or a callable object's class."""
    return function if hasattr(function, "__qualname__") else type(function)


def probe_images(size: int) -> Tensor:
    """uint8 [6, size, size, 3]: noise, and smooth colours that run from black to white, which a blur does not erase."""
    random = np.random.RandomState(0)
    coarse = [
        random.randint(-64, 320, (side, side, 3)).clip(0, 255).astype(np.uint8) for side in (size, 2, 3, 5, 9, 17)
    ]
    coarse[1] = np.array([0, 0, 255, 255], np.uint8).repeat(3).reshape(1, 4, 3)  # every grey
    smooth = [Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR) for image in coarse]
    return torch.from_numpy(np.stack([np.asarray(image) for image in smooth]))


def function_fingerprint(function: Any, probe: Callable[[], Tensor | None]) -> str:
    """Of its code, all that it refers to, and `probe()`: its answers for fixed images, if it takes them."""
    digest = hashlib.sha256()
    try:
        with evaluating(function):
            for piece in _pieces(function, {}):  # before the probe, whose call may change something
                digest.update(hashlib.sha256(piece).digest())
    except Exception:  # a user's object can raise anything
        return one_off()
    if isinstance(function, nn.Module) and function.state_dict():  # its answers would round by the device
        return digest.hexdigest()[:32]
    answers = probe()
    return one_off() if answers is None else fingerprint([answers], digest.hexdigest())[:32]


def _pieces(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[bytes]:
    if type(value) is bytes:
        yield value
    elif value is None or value is ... or type(value) in (bool, int, float, complex, str):
        yield ascii(value).encode()
        if isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113
            yield file_fingerprint(value).encode()
    elif id(value) in seen:
        yield b"again %d" % seen[id(value)][0]
    else:
        seen[id(value)] = len(seen), value  # kept alive, so that no other object takes its id
        parts = list(_parts(value))
        yield f"{type(value).__name__} of {len(parts)}".encode()
        for part in parts:
            yield from _pieces(part, seen)


def _parts(value: Any) -> Any:
    """What decides how an object behaves. It raises for one that hides this, such as a handle or a session."""
    if type(value) in (tuple, list):
        return value
    if type(value) in (set, frozenset):
        return sorted(value, key=repr)
    if type(value) in (dict, types.MappingProxyType):
        return value.items()
    if isinstance(value, Tensor):
        return str(value.dtype), *value.shape, fingerprint([value])
    if isinstance(value, torch.device):  # each rank has its own number
        return [value.type]
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, nn.Module):
        if type(value).__module__.startswith(_OURS):  # without its caches
            if isinstance(value, Generator | Discriminator) and not is_stock(value):
                raise LookupError("what its hooks do cannot be followed")
            settings = (getattr(value, name, None) for name in ("config", "precision", "training"))
            return type(value), *settings, dict(value.state_dict())
        return type(value), vars(value)
    if isinstance(value, types.ModuleType | type):
        is_class = isinstance(value, type)
        if release := _release(value.__module__ if is_class else value.__name__):
            return release, value.__name__
        return getattr(value, "__bases__", ()), _members(vars(value))
    if isinstance(value, types.FunctionType):
        held = [cell.cell_contents for cell in value.__closure__ or ()]  # a library's decorator holds the user's code
        if release := _release(value.__globals__.get("__name__") or "__main__"):
            return release, value.__qualname__, held
        named = list(_named(value.__code__, value.__globals__))
        return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), held, named
    if isinstance(value, types.CodeType):
        arguments = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
        return value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, *arguments
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return value.__func__, getattr(value, "__self__", None)
    if isinstance(value, property | functools.cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    reduce: Any = copyreg.dispatch_table.get(type(value))
    state = reduce(value) if reduce else value.__reduce_ex__(4)  # what pickle would store
    if isinstance(state, str):
        return state, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
    return [list(part) if isinstance(part, Iterator) else part for part in state]


def _members(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Without Python's own bookkeeping."""
    return {name: it for name, it in namespace.items() if callable(it) or not re.fullmatch(r"__\w+__|_abc_impl", name)}


def _named(code: types.CodeType, namespace: Mapping[str, Any]) -> Iterator[Any]:
    """The globals that this code uses, in its comprehensions and inner functions too."""
    for step in dis.get_instructions(code):
        name = step.argval
        if isinstance(name, types.CodeType):
            yield from _named(name, namespace)
        elif (is_global := step.opname in ("LOAD_GLOBAL", "LOAD_NAME")) and name in namespace:
            yield namespace[name]
        elif (is_global and name in _UNTRACEABLE) or (step.opname == "IMPORT_NAME" and not _release(name)):
            raise LookupError(f"what {name} reaches cannot be followed")


def _release(module: str) -> str | None:
    """An installed library's module is known by its name and version. None is for the user's own code."""
    package = module.partition(".")[0]
    if package == "__main__" or (spec := importlib.util.find_spec(package)) is None:
        return None
    place = spec.origin or ""
    standard = place in ("built-in", "frozen") or place.startswith(sysconfig.get_path("stdlib"))
    if standard or package in _OURS or re.search(r"(site|dist)-packages", place):
        return f"{module} {getattr(sys.modules.get(package), '__version__', '')}"
    return None
