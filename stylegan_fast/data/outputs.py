"""Telling the pictures that our commands wrote from the images that they lie among."""

import functools
import os
import re
import sys

from stylegan_fast.errors import printable

SAMPLE = re.compile(r"(seed|proj)\d+\.(png|jpg)")

# A picture is ours if it has one of these names, and that record lies beside it.
_RECORDS = {
    SAMPLE: r"\1.\2.json",
    re.compile(r"grid\.png"): "grid.png.json",
    re.compile(r"target\.png|proj\.(png|gif)"): "inversion.json",
    re.compile(r"(reals|losses|fakes-\d+)\.png"): "training-state.safetensors",
    re.compile(r"curves\.png"): "results.jsonl",
    re.compile(r"(segstats|missing)(-statistics)?\.png"): r"\1.json",
    re.compile(r"(scatter|reconstructions)\.png"): "comparison.json",
}


def without_outputs(root: str, names: list[str]) -> list[str]:
    """Of pictures named from `root`: the user's and `root`'s own samples; failing those, any samples; or else all."""
    exists = functools.cache(lambda folder, record: os.path.exists(os.path.join(root, folder, record)))  # noqa: PTH110, PTH118
    ours, samples = set[str](), set[str]()
    for name in names:
        folder, _, file = name.rpartition("/")
        for pattern, record in _RECORDS.items():
            if (match := pattern.fullmatch(file)) and exists(folder, match.expand(record)):
                (samples if pattern is SAMPLE else ours).add(name)
    kept = [name for name in names if name not in ours]
    if any(name not in samples for name in kept):
        kept = [name for name in kept if name not in samples or "/" not in name]
    if passed := sorted(set(names) - set(kept or names)):
        note = f"Passed over {len(passed):,} pictures in {root or '.'} that stylegan-fast wrote, such as {passed[0]}"
        print(printable(note), file=sys.stderr)
    return kept or names
