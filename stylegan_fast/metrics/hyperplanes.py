"""How well a hyperplane through a latent space tells an attribute's two sides apart."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from stylegan_fast.data.image_set import usable_cores
from stylegan_fast.extras import import_extra

MAX_FIT_BYTES = 16 * 2**30  # for all the fits that run at once; and at most a quarter of the machine's memory
_BYTES_A_VALUE = 24  # scikit-learn's float64 matrix, and liblinear's copy as (index, value) pairs


class Fit(NamedTuple):
    table: np.ndarray  # counts [2, 2]: the SVM's label by row, the classifier's by column
    converged: bool


def conditional_entropy(table: Any) -> float:
    """H(column | row) in bits, for a table of counts or probabilities."""
    counts = np.asarray(table, np.float64)
    rows = np.broadcast_to(counts.sum(1, keepdims=True), counts.shape)
    seen = counts > 0
    return float((counts[seen] * np.log2(rows[seen] / counts[seen])).sum() / counts.sum())


def most_confident(logits: np.ndarray, share: float) -> tuple[np.ndarray, bool]:
    """The samples to keep, and whether they had to be chosen from each side in turn.

    A rare attribute's few samples can all be among the less confident, and one side alone cannot be fitted.
    """
    order = np.argsort(-np.abs(logits), kind="stable")
    kept = order[: max(2, round(share * len(order)))]
    if is_two_sided(logits[kept]):
        return np.sort(kept), False
    sides = order[logits[order] >= 0], order[logits[order] < 0]
    return np.sort(np.concatenate([side[: max(1, round(share * len(side)))] for side in sides])), True


def is_two_sided(logits: np.ndarray) -> bool:
    return bool(logits.min() < 0 <= logits.max())


def require_svm() -> Any:
    return import_extra("sklearn.svm", "separability", "linear separability").LinearSVC


def fit_hyperplane(latents: np.ndarray, logits: np.ndarray, kept: np.ndarray) -> Fit:
    inputs, labels = latents[kept].astype(np.float64), logits[kept] >= 0
    # The defaults' objective. The dual solver seldom converges on w, and its threads share one random generator.
    svm = require_svm()(dual=False).fit(inputs, labels)
    table = np.bincount(2 * svm.predict(inputs) + labels, minlength=4).reshape(2, 2)
    return Fit(table, bool(svm.n_iter_ < svm.max_iter))


def fit_hyperplanes(latents: np.ndarray, tasks: list[tuple[np.ndarray, np.ndarray]], sharers: int = 1) -> Iterator[Fit]:
    """A fit for each (logits, kept), on threads: liblinear releases the GIL. `sharers` may run on this machine."""
    values = max((len(kept) for _, kept in tasks), default=1) * latents.shape[1]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 4 if hasattr(os, "sysconf") else 2**32
    room = min(MAX_FIT_BYTES, memory // sharers) // (_BYTES_A_VALUE * values)
    pool = ThreadPoolExecutor(max(1, min(room, usable_cores() // sharers)), "svm")
    try:
        yield from pool.map(lambda task: fit_hyperplane(latents, *task), tasks)
    finally:
        pool.shutdown(cancel_futures=True)
