"""The names of a segmenter's classes."""

import csv
import difflib
import json
import operator
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stylegan_fast.errors import InputError
from stylegan_fast.files import user_path

NO_CLASS = "none"  # unlabelled pixels: they count in FSD, as in the paper, but are never drawn or called dropped
MAX_CLASSES = 4096

Classes = int | str | os.PathLike[str] | Sequence[str] | Mapping[int, str]

_IDS = r"#?\s*((class|label|category)[ _-]?)?(id|idx|index|number|value)"
_NAMES = r"((class|label|category|object)[ _-]?)?names?|class(es)?|labels?|categor(y|ies)"
_NUMBERED = re.compile(r"(\d+)[.)]?\s*[,;:=\s]\s*(.+)|(.+?)\s*[,;:=]\s*(\d+)")


def class_names(classes: Classes) -> tuple[str, ...]:
    """From their number (each is then named by its own), their names, or a file of names."""
    if isinstance(classes, str) and classes.strip().removeprefix("-").isdecimal():
        classes = int(classes)
    if isinstance(classes, str | os.PathLike):
        classes = _read(user_path(classes))
    elif isinstance(classes, Mapping):
        classes = _from_json(classes)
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
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".json":
            return _from_json(json.loads(text))
        return _from_lines(text.rstrip().splitlines(), is_table=path.suffix.lower() in (".csv", ".tsv"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"classes should be a number or a file of names; {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, csv.Error, RecursionError):
        raise InputError(f"{path} should be UTF-8, with one name a line, or JSON naming the classes from 0") from None


def _from_json(found: Any) -> list[str]:
    """A list, a mapping either way round, a transformers config, or the labels.json of the paper's segmenter."""
    if isinstance(found, Mapping):
        found = [NO_CLASS, *found["object"][1:]] if isinstance(found.get("object"), list) else found
    if isinstance(found, Mapping):
        found = found.get("id2label", found)
        rows = {f"entry {key!r:.40}": (it, key) if type(it) is int else (key, it) for key, it in found.items()}
    elif isinstance(found, list):
        rows = {
            f"entry {at + 1}": (it.get("id"), it.get("name")) if isinstance(it, dict) else (at, it)
            for at, it in enumerate(found)
        }
    else:
        raise InputError("it should hold a list of names, or map class numbers to names")
    return _numbered(rows)


def _from_lines(lines: list[str], is_table: bool) -> list[str]:
    """One name a line, or a table in which each name has its class's number."""
    filled = {number: line.strip() for number, line in enumerate(lines, 1) if re.search(r"[^\s,;]", line)}
    if not (lines := list(filled.values())):
        raise InputError("it names no class")
    delimiter = "\t" if "\t" in lines[0] else ";" if lines[0].count(";") > lines[0].count(",") else ","
    rows = [[cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))] for line in lines]
    header = rows[0] if len(rows[0]) > 1 else lines[0].split()
    id_column, name_column = (
        [at for at, cell in enumerate(header) if re.fullmatch(words, cell.lower())] for words in (_IDS, _NAMES)
    )
    places = [f"line {number} ({line!r:.40})" for number, line in filled.items()]
    if has_header := len(id_column) == len(name_column) == 1:
        rows = rows if len(rows[0]) > 1 else [line.split(None, len(header) - 1) for line in lines]
    elif not is_table and delimiter != "\t":  # here a comma may belong to a name, as in "car, auto"
        rows = [list(m.groups()) if (m := _NUMBERED.fullmatch(line)) else [line] for line in lines]
        rows = [[cell for cell in row if cell] for row in rows]
        rows = rows if 2 * sum(len(row) > 1 for row in rows) >= len(rows) else [[line] for line in lines]
    if all(len(row) == 1 for row in rows):
        if max(filled) - min(filled) >= len(filled):
            raise InputError("it should have a name on every line, since a line's place is its class")
        if re.fullmatch(f"{_NAMES}|{_IDS}|#.*", rows[0][0].lower()):
            raise InputError(f"{places[0]} may be a header or class 0; remove it, or number the lines: 0,wall")
        return [row[0] for row in rows]
    pairs = {}
    for place, row in list(zip(places, rows, strict=True))[has_header:]:
        if len(row) != (len(header) if has_header else 2):
            raise InputError(f"{place} should be a class's number and its name, or match a header such as id,name")
        in_order = row if row[0].isdecimal() else row[::-1]
        pairs[place] = (row[id_column[0]], row[name_column[0]]) if has_header else (in_order[0], in_order[1])
    return _numbered(pairs)


def _numbered(rows: Mapping[str, tuple[Any, Any]]) -> list[str]:
    """Each row is a number and a name, under its place in the file. A list from 1 may or may not mean class 1."""
    if not rows:
        raise InputError("it names no class")
    names: dict[int, str] = {}
    for place, (number, name) in rows.items():
        if not str(number).isdecimal() or not isinstance(name, str | int) or not str(name).strip():
            raise InputError(f"{place} should be a class's number and its name")
        if int(number) in names:
            raise InputError(f"{place} names class {number} again")
        names[int(number)] = str(name)
    if gaps := set(range(len(names))) - names.keys():
        place = next(place for place, (number, _) in rows.items() if int(number) >= len(names))
        raise InputError(
            f"{place} goes past class {min(gaps)}, which has no name; number the classes from 0 as the masks do, "
            f"and call an unused one {NO_CLASS}"
        )
    return [names[number] for number in range(len(names))]
