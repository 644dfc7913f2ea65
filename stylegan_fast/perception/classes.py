"""The names of a segmenter's classes."""

import difflib
import json
import operator
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stylegan_fast.errors import InputError
from stylegan_fast.files import user_path

NO_CLASS = "none"  # unlabelled pixels: they count in FSD, as in the paper, but are never drawn or called dropped
MAX_CLASSES = 4096

Classes = int | str | os.PathLike[str] | Sequence[str]


def class_names(classes: Classes) -> tuple[str, ...]:
    """From their number (each is then named by its own), their names, or a file of names."""
    if isinstance(classes, str) and classes.strip().removeprefix("-").isdecimal():
        classes = int(classes)
    if isinstance(classes, str | os.PathLike):
        classes = _read(user_path(classes))
    names: Any = classes if hasattr(classes, "__len__") else range(operator.index(classes))
    if not 1 <= len(names) <= MAX_CLASSES:
        count = classes if isinstance(names, range) else len(names)
        raise InputError(f"the number of classes is {count}; expected 1 to {MAX_CLASSES}")
    return tuple(" ".join("".join(c if c.isprintable() else " " for c in str(name)).split()) for name in names)


def is_named(names: Sequence[str] | None) -> bool:
    """Whether the names say more than how many classes there are."""
    return any(name != str(number) for number, name in enumerate(names or ()))


def find_class(names: Sequence[str], wanted: str | int) -> int:
    """A class's number, from that or from its name in any case. Of "car, auto", each part is a name."""
    text = " ".join(str(wanted).casefold().split())
    found = [number for number, name in enumerate(names) if text == name.casefold()] or [
        number for number, name in enumerate(names) if text in (str(number), *re.split(r"\s*[,;]\s*", name.casefold()))
    ]
    if len(found) > 1:
        raise InputError(f"{wanted!r} names classes {' and '.join(map(str, found))}; pass its number")
    if not found:
        near = difflib.get_close_matches(text, names, 5, 0)
        raise InputError(f"the segmenter has no class {wanted!r:.60}; the nearest are {', '.join(map(repr, near))}")
    return found[0]


def _read(path: Path) -> list[str]:
    """One name a line; or JSON: a list, a transformers config, or the labels.json of the paper's segmenter."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() != ".json":
            names = text.strip().splitlines()
            if not names or not all(map(str.strip, names)):
                raise InputError(f"{path} should have a name on every line, since a line's place is its class")
            return names
        found = json.loads(text)
        if isinstance(found, dict) and "object" in found:
            return [NO_CLASS, *found["object"][1:]]
        if isinstance(found, dict):
            found = found.get("id2label", found)
            return [found[str(number)] for number in range(len(found))]
        return list(found)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"classes should be a number or a file of names; {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} should be UTF-8, with one name a line, or JSON naming the classes from 0") from None
