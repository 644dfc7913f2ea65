"""Turning files, folders and globs into an ordered list of checkpoints."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from stylegan_fast.batching import one_or_several
from stylegan_fast.checkpoints.sources import OFFICIAL, Source
from stylegan_fast.data.folders import files_under
from stylegan_fast.data.store import natural_order
from stylegan_fast.errors import InputError
from stylegan_fast.files import user_path
from stylegan_fast.urls import is_url, public_names

MAX_CHECKPOINTS = 10_000
SUFFIXES = (".pkl", ".pickle", ".pt", ".pth", ".pth.tar", ".model", ".ckpt", ".bin", ".safetensors")

# What training runs keep beside their checkpoints. A shell that expands `run/*` passes these too.
_STRAY = re.compile(
    r"^(training[-_]state|submit_config\.pkl|events\.out\.tfevents)"
    r"|\.(txt|log|md|jsonl?|ya?ml|csv|html|py|png|jpe?g|gif|mp4|np[yz]|lock)$",
    re.IGNORECASE,
)
# A number is training progress only where the name says so: in stylegan_ffhq1024.pth it is not.
_PROGRESS = {
    "thousands of images": r"(?:snapshot|kimg)[-_= ]?(\d+(?:\.\d+)?)|(\d+(?:\.\d+)?)[-_ ]?kimg",
    "iteration": r"(?<![a-z])(?<!train_)(?:iter(?:ation)?|step)[-_= ]?(\d+)|^(\d+)$",
    "epoch": r"epoch[-_= ]?(\d+)",
    "checkpoint number": r"(?:checkpoint|ckpt|train_step)[-_= ]?(\d+)",
}


class Entry(NamedTuple):
    """One checkpoint of a sweep."""

    source: str  # as `load_generator` takes it
    name: str  # its path from the folder that all have in common
    named: bool = True  # the user gave this very file, so it is a failure if it holds no generator
    run: str = ""  # checkpoints of one run are joined by a curve
    progress: float | None = None
    unit: str = ""  # of `progress`


def find_checkpoints(sources: Source | Iterable[Source]) -> list[Entry]:
    """In the order given, with each folder's or glob's files in training order. A file is listed once."""
    given = one_or_several(sources)
    files: dict[str, Entry] = {}
    for source in given:
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"cannot sweep a {type(source).__name__}; pass files, folders, globs, URLs or names")
        for entry in _expand(os.fspath(source)):
            identity = entry.source if entry.name else os.path.realpath(entry.source)
            # Of latest.pkl and the snapshot that it links to, the snapshot says more.
            if identity not in files or (_is_link(files[identity]) and not _is_link(entry)):
                files[identity] = entry
            if len(files) > MAX_CHECKPOINTS:
                raise InputError(f"{source} brings the sweep to over {MAX_CHECKPOINTS:,} checkpoints, the limit")
    if not files:
        raise InputError(f"no checkpoint among {', '.join(map(str, given)) or 'the arguments':.300}")
    folders = [Path(entry.source).parent for entry in files.values() if not entry.name]
    root = os.path.commonpath(folders) if folders else ""
    entries = [entry if entry.name else _describe(entry, root) for entry in files.values()]
    names = public_names(entry.name for entry in entries)
    return [entry._replace(name=name) for entry, name in zip(entries, names, strict=True)]


def natural_key(path: Path) -> list[Any]:
    """Sorts 9 before 10, and a folder's final checkpoint after its numbered ones."""
    final = re.search(r"(?i)(?<![a-z])(final|last|latest)(?![a-z])", path.name) is not None
    return [[natural_order(name.lower()) for name in path.parent.parts], final, natural_order(path.name.lower()), path]


def read_progress(file_name: str) -> tuple[str, float | None, str]:
    """What comes before the progress in a file's name, the progress, and its unit."""
    stem = re.sub(rf"(?i)({'|'.join(map(re.escape, SUFFIXES))})$", "", file_name)
    for unit, pattern in _PROGRESS.items():
        if match := re.search(pattern, stem, re.IGNORECASE):
            before = re.sub(r"(?i)network[-_]?$|epoch[-_= ]?\d+", "", stem[: match.start()])
            return before.strip("-_. "), float(match[1] or match[2]), unit
    return "", None, ""


def _expand(text: str) -> Iterator[Entry]:
    """A local file's entry has no name yet."""
    path, plain = Path(os.path.abspath(user_path(text))), text.strip()  # noqa: PTH100 (links keep their own names)
    if is_url(plain):
        yield Entry(plain, plain)
    elif plain and os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        yield from _found(text, _walk(path))
    elif plain and os.path.lexists(path):
        yield from () if _STRAY.search(path.name) else [Entry(str(path), "")]
    elif plain.lower() in ("demo", *OFFICIAL):
        yield Entry(plain.lower(), plain.lower())
    elif re.search(r"[*?[]", text):
        matches = (Path(match).absolute() for match in glob.iglob(str(user_path(text)), recursive=True))  # noqa: PTH207
        yield from _found(text, (file for match in matches for file in (_walk(match) if match.is_dir() else [match])))
    else:
        raise InputError(f"{text!r}: no such file or folder, and not a model's name (demo, {', '.join(OFFICIAL)})")


def _found(source: str, files: Iterable[Path]) -> Iterator[Entry]:
    kept = {file for file in files if file.name.lower().endswith(SUFFIXES) and not _STRAY.search(file.name)}
    if not kept and re.search(r"[*?[]", source):
        raise InputError(f"{source} matches no checkpoint ({', '.join(SUFFIXES)})")
    return (Entry(str(file), "", named=False) for file in sorted(kept, key=natural_key))


def _walk(root: Path) -> Iterator[Path]:
    return (root / name for name in files_under(root))


def _is_link(entry: Entry) -> bool:
    return not entry.name and Path(entry.source).is_symlink()


def _describe(entry: Entry, root: str) -> Entry:
    relative = Path(os.fsencode(os.path.relpath(entry.source, root)).decode(errors="replace"))
    prefix, progress, unit = read_progress(relative.name)
    run = "/".join([*relative.parent.parts, *filter(None, [prefix])]) or Path(root).name
    return entry._replace(name=relative.as_posix(), run=run, progress=progress, unit=unit)
