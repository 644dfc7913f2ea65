"""Telling one function of the user's from another, so that a stored result is never taken for the wrong one's."""

import contextlib
import functools
import inspect
from typing import Any


def definition(function: Any) -> Any:
    """The function itself, or a callable object's class."""
    return function if hasattr(function, "__qualname__") else type(function)


def function_text(function: Any) -> str:
    """Its source and its constants. The caller adds its weights, or what it makes of fixed images."""
    source = ""
    with contextlib.suppress(OSError, TypeError):  # typed at a prompt, or built in
        source = inspect.getsource(definition(function))
    return source + repr(_constants(function))


def _constants(function: Any) -> list[Any]:
    """Plain values that a function was given or refers to, such as a threshold that fixed images may not reveal."""
    values = [*getattr(function, "__dict__", {}).items()]
    if isinstance(function, functools.partial):
        values += [*enumerate(function.args), *function.keywords.items(), *_constants(function.func)]
    elif inspect.isfunction(function):
        seen = inspect.getclosurevars(function)
        values += [*seen.nonlocals.items(), *seen.globals.items(), *enumerate(function.__defaults__ or ())]
    plain = ((str(name), value) for name, value in values if isinstance(value, int | float | str))
    return sorted(((name, value) for name, value in plain if name != "training"), key=repr)
