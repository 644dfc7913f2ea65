"""Labels from NVIDIA's dataset.json, or from the sub-folders that images lie in."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stylegan_fast.data.store import natural_order
from stylegan_fast.errors import InputError

LABEL_FILE = "dataset.json"
MAX_CLASSES = 2**20

Labels = tuple[np.ndarray | None, list[str] | None]  # and the classes' names


def find_labels(names: Sequence[str], exists: Callable[[str], bool], read: Callable[[str], bytes]) -> Labels:
    """The label file may be in any folder that holds all the images: a dataset often comes with one around it."""
    shared = os.path.commonprefix(list(names))  # noqa: RUF071
    for root in (shared[: at + 1] for at in range(-1, len(shared)) if at < 0 or shared[at] == "/"):
        text = read(root + LABEL_FILE) if exists(root + LABEL_FILE) else None
        if text is not None and not (root and _is_about_other_things(text)):
            return _from_json([name.removeprefix(root) for name in names], text), None
    return _from_folders(names, shared.rfind("/") + 1)


def checked_labels(values: Any, count: int) -> np.ndarray:
    """int64 [count] for classes, or float32 [count, width] for vectors."""
    try:
        labels = np.asarray(values)
    except ValueError:
        raise InputError("its labels differ in length") from None
    if labels.ndim not in (1, 2) or len(labels) != count or labels.dtype.kind not in "biuf" or not labels.size:
        raise InputError(f"its labels are {labels.dtype} {list(labels.shape)}; expected {count} numbers or vectors")
    if labels.ndim == 2:
        if not (np.abs(labels) <= np.finfo(np.float32).max).all():
            raise InputError("its labels are not all finite")
        return labels.astype(np.float32)
    if not ((labels >= 0) & (labels < MAX_CLASSES)).all() or (labels % 1).any():
        raise InputError(f"its class labels are not all whole numbers from 0 to {MAX_CLASSES - 1}")
    return labels.astype(np.int64)


def _is_about_other_things(text: bytes) -> bool:
    """Other tools use the same name for a description, or for a list of the classes."""
    try:
        record = json.loads(text)
    except ValueError:
        return False
    labels = record.get("labels", []) if isinstance(record, dict) else []
    return isinstance(labels, list) and not any(isinstance(entry, list) for entry in labels)


def _from_json(names: Sequence[str], text: bytes) -> np.ndarray | None:
    try:
        record = json.loads(text)
        if not isinstance(record, dict) or record.get("labels") is None:
            return None
        entries = record["labels"].items() if isinstance(record["labels"], dict) else record["labels"]
        pairs = [(_spelling(name), label) for name, label in entries]
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"its {LABEL_FILE} is not JSON with a list of [name, label] pairs ({error!s:.200})") from None
    table = dict(pairs)
    conflicts = {name: label for name, label in pairs if label is not table[name] and label != table[name]}
    labels = []
    for name in map(_spelling, names):
        if (label := table.get(name)) is None:
            raise InputError(f"its {LABEL_FILE} has no label for {name}")
        if name in conflicts:
            raise InputError(f"its {LABEL_FILE} gives {name} two labels, {conflicts[name]!r:.40} and {label!r:.40}")
        if isinstance(label, str):
            raise InputError(
                f"its {LABEL_FILE} labels {name} with the text {label!r:.40}; write class numbers with no quotes, "
                "or remove the file and put each class in a sub-folder"
            )
        labels.append(label)
    return checked_labels(labels, len(names))


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/").removeprefix("./"))


def _from_folders(names: Sequence[str], start: int) -> Labels:
    folders = [name[start:].partition("/") for name in names]
    classes = sorted({folder for folder, _, _ in folders}, key=natural_order)
    # FFHQ and NVIDIA's tools put each thousand images in a folder with a five-digit name.
    if not all(slash for _, slash, _ in folders) or all(re.fullmatch(r"\d{5}", name) for name in classes):
        return None, None
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[folder] for folder, _, _ in folders], np.int64), classes
