"""The versioned JSON that describes each stored format, in a file of its own or in another file's header."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from stylegan_fast.errors import InputError
from stylegan_fast.files import write_file


class DamagedRecordError(InputError):
    """It cannot be parsed, or describes something else."""


@contextlib.contextmanager
def versioned(
    text: str | bytes, newest: int, damaged: str, subject: object = "the file", kind: str | None = None
) -> Iterator[dict[str, Any]]:
    """Yields the record, or refuses a newer one. A field that the block misses or cannot use is damage too.

    `damaged` is that error's message, and `subject` names the file in the other's.
    """
    try:
        record = json.loads(text)
        if (kind is not None and record["kind"] != kind) or record["version"] < 1:
            raise ValueError
        if (version := record["version"]) <= newest:
            yield record
            return
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedRecordError(damaged) from None
    raise InputError(
        f"{subject} has format version {version!r:.20}, but this release reads up to {newest}; upgrade stylegan-fast"
    )


class RecordFile(NamedTuple):
    """A kind of JSON file that says how the files beside it were made."""

    kind: str
    version: int
    description: str
    fields: Mapping[str, type]

    def read(self, path: Path) -> dict[str, Any] | None:
        """None if there is no such file."""
        try:
            text = path.read_bytes()
        except FileNotFoundError:
            return None
        damaged = f"{path} is damaged, or is not {self.description}; remove it or choose another folder"
        with versioned(text, self.version, damaged, path, self.kind) as record:
            return {name: convert(record[name]) for name, convert in self.fields.items()}

    def write(self, path: Path, **fields: Any) -> None:
        text = json.dumps({"kind": self.kind, "version": self.version, **fields}, indent=2)
        write_file(path, text + "\n", overwrite=True)
