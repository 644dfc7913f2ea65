"""Telling the pictures that our commands wrote from the images that they lie among."""

import collections
import contextlib
import enum
import functools
import re
import sys
from collections.abc import Callable, Sequence

from stylegan_fast.errors import printable
from stylegan_fast.pictures import FIGURE_MARK

SERIES = 1000  # so many pictures whose names differ only in their numbers are a data set, and are not opened
_HEAD_BYTES = 1024  # a GIF's comment follows its palette


class Kind(enum.Enum):
    IMAGE = enum.auto()  # the user's
    SAMPLE = enum.auto()
    GRID = enum.auto()  # of samples, with the manifest that says how to cut it
    INVERSION = enum.auto()
    FIGURE = enum.auto()


# A picture is ours if it has one of these names, and that record lies beside it.
_RECORDS = [
    (re.compile(name), record, kind)
    for name, record, kind in (
        (r"(seed|proj)\d+\.(png|jpg)", r"\1.\2.json", Kind.SAMPLE),
        (r"grid\.png", "grid.png.json", Kind.GRID),
        (r"target\.png|proj\.(png|gif)", "inversion.json", Kind.INVERSION),
        (r"(reals|losses|fakes-\d+)\.png", "training-state.safetensors", Kind.FIGURE),
        (r"curves\.png", "results.jsonl", Kind.FIGURE),
        (r"(segstats|missing)(-statistics)?\.png", r"\1.json", Kind.FIGURE),
        (r"(scatter|reconstructions)\.png", "comparison.json", Kind.FIGURE),
    )
]


def recorded_kind(name: str, exists: Callable[[str], bool]) -> Kind:
    """By the record beside a picture. `name` has / between its parts."""
    folder, slash, file = name.rpartition("/")
    for pattern, record, kind in _RECORDS:
        if (match := pattern.fullmatch(file)) and exists(folder + slash + match.expand(record)):
            return kind
    return Kind.IMAGE


def classify(names: Sequence[str], exists: Callable[[str], bool], head: Callable[[str, int], bytes]) -> dict[str, Kind]:
    """By records, and by the mark in a figure's first bytes, which `head(name, count)` reads."""
    exists = functools.cache(exists)
    kinds = {name: recorded_kind(name, exists) for name in names}
    series = collections.defaultdict(list)
    for name, kind in kinds.items():
        if kind is Kind.IMAGE and name.lower().endswith((".png", ".gif")):
            series[re.sub(r"[0-9]+", "0", name)].append(name)
    for name in (name for alike in series.values() if len(alike) < SERIES for name in alike):
        with contextlib.suppress(Exception):  # an unreadable image is reported, or skipped, when it is decoded
            if FIGURE_MARK.encode() in head(name, _HEAD_BYTES):
                kinds[name] = Kind.FIGURE
    return kinds


def without_outputs(root: str, kinds: dict[str, Kind], *otherwise: Kind) -> list[str]:
    """Of pictures named from `root`: the user's and its own samples, or else any samples, or else another kind.

    A note says what was passed over, and which of our pictures count without being a plain set of samples.
    """
    of = {kind: [name for name in kinds if kinds[name] is kind] for kind in Kind}
    kept = next((of[kind] for kind in (Kind.SAMPLE, *otherwise) if of[kind]), [])
    if of[Kind.IMAGE]:
        kept = [name for name, kind in kinds.items() if kind is Kind.IMAGE or (kind is Kind.SAMPLE and "/" not in name)]
    doubtful = (Kind.INVERSION, Kind.SAMPLE) if of[Kind.IMAGE] else (Kind.INVERSION,)
    _note("Counted", root, [name for name in kept if kinds[name] in doubtful])
    _note("Passed over", root, sorted(kinds.keys() - kept))
    return kept


def _note(done: str, root: str, names: list[str]) -> None:
    if names:
        count = f"{len(names):,} picture{'s' * (len(names) > 1)}"
        note = f"{done} {count} in {root} that stylegan-fast wrote, such as {names[0]}"
        print(printable(note), file=sys.stderr)
