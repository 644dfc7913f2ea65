"""Errors that the user can put right, and checks that raise them. The command line prints them with no traceback."""

import math
import numbers
from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """An argument or a file cannot be used. The message names it and says why."""


class CheckpointError(InputError):
    """A model cannot be found, fetched or read."""


class NonFiniteImageError(InputError):
    """An image is NaN or infinite even in float32, so it has no bytes to stand for it."""


class UnreadableImageError(InputError):
    """An image, or the folder or archive that holds it, cannot be read."""


def require_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """As Python's integer: NumPy's would not go into JSON, nor 1e4 into a range."""
    number: Any = value if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
    if not (least <= number <= most and number < math.inf and number % 1 == 0):
        end = "up" if most == math.inf else f"to {most}"
        raise InputError(f"{name} is {value!r:.80}; expected a whole number from {least} {end}")
    return int(number)


def require_amount(name: str, value: Any) -> float:
    """As Python's number, for the same reason."""
    number: Any = value if isinstance(value, numbers.Real) else math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{name} is {value!r:.80}; expected a finite number from 0 up")
    return int(number) if isinstance(number, numbers.Integral) else float(number)


def require_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r:.80}; choose {', '.join(map(str, choices))}")


def printable(text: str) -> str:
    """A file's name, or text from inside it, may hold a terminal's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
