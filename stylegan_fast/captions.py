"""Names for charts and results: short enough to fit, and no two alike."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

_CONTEXT = 6  # letters on either side of a difference


def shortened(name: str, length: int) -> str:
    """Without its middle, since files' names differ most at their ends."""
    return name if len(name) <= length else f"{name[: length // 3]}…{name[length // 3 + 1 - length :]}"


def shortened_apart(names: Sequence[str], length: int) -> list[str]:
    """Names that `shortened` would confuse show the stretch in which they differ instead."""
    shorts, apart = [shortened(name, length) for name in names], []
    for name, short in zip(names, shorts, strict=True):
        alike = {other for other, same in zip(names, shorts, strict=True) if same == short}
        if len(alike) > 1:
            first = max(0, _shared_start(alike) - _CONTEXT)
            after = max(0, _shared_start({other[first:][::-1] for other in alike}) - _CONTEXT)
            short = f"…{shortened(name[first : len(name) - after], length - 2)}…"
        apart.append(short)
    return numbered(apart)


def numbered(names: Iterable[str]) -> list[str]:
    """A name's second and later uses get their number."""
    distinct, counts = [], Counter[str]()
    for name in names:
        counts[name] += 1
        distinct.append(f"{name} ({counts[name]})" if counts[name] > 1 else name)
    return distinct


def _shared_start(texts: set[str]) -> int:
    return len(list(itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))
