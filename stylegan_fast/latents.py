"""From seeds to latents, and paths between latents."""

import functools
import operator
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.errors import InputError

MAX_SEED = 2**32 - 1  # NumPy's RandomState takes no more

SeedsLike = str | int | Iterable[int]


class Seeds:
    """A list of seeds, held as runs of consecutive ones, so that a billion cost no memory.

    Takes text such as "0-99,123" (ranges include both ends), one integer, or integers. Order and repeats are kept.
    """

    def __init__(self, seeds: SeedsLike) -> None:
        runs: list[list[int]] = []
        for first, last in _runs(seeds):
            if runs and runs[-1][1] + 1 == first:
                runs[-1][1] = last
            else:
                runs.append([first, last])
        if not runs:
            raise InputError("no seeds were given; write them like 0-99,123")
        self._firsts, self._lasts = np.array(runs, np.int64).T
        self._ends = np.cumsum(self._lasts - self._firsts + 1)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __iter__(self) -> Iterator[int]:
        for first, last in zip(self._firsts, self._lasts, strict=True):
            yield from range(first, last + 1)

    def __contains__(self, seed: int) -> bool:
        firsts, lasts = self._sorted_bounds  # some run holds it if more have started by then than have ended
        return bool(firsts.searchsorted(seed, side="right") > lasts.searchsorted(seed, side="left"))

    def __str__(self) -> str:
        return ",".join(f"{a}" if a == b else f"{a}-{b}" for a, b in zip(self._firsts, self._lasts, strict=True))

    def take(self, positions: np.ndarray) -> np.ndarray:
        """The seeds at these places in the list."""
        run = np.searchsorted(self._ends, positions, side="right")
        return self._lasts[run] + 1 - (self._ends[run] - positions)

    @functools.cached_property
    def _sorted_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.sort(self._firsts), np.sort(self._lasts)


def _runs(seeds: Any) -> Iterable[tuple[int, int]]:
    if isinstance(seeds, Seeds):
        return zip(seeds._firsts, seeds._lasts, strict=True)
    if isinstance(seeds, str):
        return _parse(seeds)
    if isinstance(seeds, range) and seeds.step == 1 and seeds:
        return [(check_seed(seeds[0]), check_seed(seeds[-1]))]
    return ((seed, seed) for seed in map(check_seed, seeds if np.iterable(seeds) else [seeds]))


def _parse(text: str) -> Iterator[tuple[int, int]]:
    plain = re.sub(r"[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", text)).replace("\n", ";")
    plain = " ".join(re.sub(r"[][(){}\ufeff]", " ", plain).split()).replace(" - ", "-")
    if thousands := re.search(r"\b[1-9]\d{0,2}(,0\d\d| 000)\b", plain):
        raise InputError(f"seeds: {thousands[0]!r} could be one number or two; write it as one, or drop the zeros")
    if nines := re.search(r"(?<=-)[1-9]\d{0,2}([, ]999)+(?![\d-])", plain):  # as the end of a round count from 0
        raise InputError(f"seeds: {nines[0]!r} could be one number or two; write it as one, or put ', ' before 999")
    for item in re.findall(r"[^,;\s]+", plain):
        if not (match := re.fullmatch(r"(\d{1,20})(?:-(\d{1,20}))?", item)):
            raise InputError(f"seeds: {item!r:.40} is neither a whole number from 0 up nor a range like 0-99")
        first, last = check_seed(int(match[1])), check_seed(int(match[2] or match[1]))
        if last < first:
            raise InputError(f"seeds: the range {item} runs backwards; write {last}-{first}")
        yield first, last


def check_seed(seed: Any) -> int:
    try:
        if 0 <= operator.index(seed) <= MAX_SEED:
            return operator.index(seed)
    except TypeError:
        pass
    raise InputError(f"seed {seed!r:.40} is not a whole number from 0 to {MAX_SEED}")


def seeds_to_z(seeds: Iterable[int], z_dim: int) -> Tensor:
    """float64 [N, z_dim]. Each row is `np.random.RandomState(seed).randn(z_dim)`, as in NVIDIA's tools."""
    checked = [check_seed(seed) for seed in seeds]
    z, state = np.empty((len(checked), z_dim)), np.random.RandomState(0)
    for row, seed in enumerate(checked):
        state.seed(seed)  # a tenth of the cost of a new RandomState
        z[row] = state.standard_normal(z_dim)
    return torch.from_numpy(z)


def one_hot_labels(label: int | None, c_dim: int, count: int) -> Tensor | None:
    """[count, c_dim] labels that all name one class, or None for an unconditional model."""
    if not c_dim:
        if label is not None:
            raise InputError(f"class {label} was asked for, but this network has no classes")
        return None
    if not isinstance(label, int | np.integer) or not 0 <= label < c_dim:
        raise InputError(f"this network is conditional: pass --class (label=) from 0 to {c_dim - 1}, not {label}")
    return (torch.arange(c_dim) == label).float().expand(count, -1)


def labels_of_seeds(seeds: list[int], c_dim: int) -> Tensor | None:
    """One-hot labels that give each seed the class `seed % c_dim`, or None for an unconditional model."""
    return torch.nn.functional.one_hot(torch.tensor(seeds, dtype=torch.int64) % c_dim, c_dim) if c_dim else None


def slerp(start: Tensor, end: Tensor, t: Tensor | float) -> Tensor:
    """The unit vector a share `t` of the way round the great circle from `start` to `end`, along the last axis.

    `t` broadcasts against the other axes: [N] for ends [N, dim]. Opposite ends, which no one circle joins, give NaN.
    """
    a, b = (v / v.norm(dim=-1, keepdim=True) for v in (start, end))
    t = torch.as_tensor(t, dtype=a.dtype, device=a.device)[..., None]
    # Unlike acos and a division by the sine, this form keeps its digits as the ends come together.
    angle = 2 * torch.atan2((a - b).norm(dim=-1, keepdim=True), (a + b).norm(dim=-1, keepdim=True))
    point = (1 - t) * torch.sinc((1 - t) * angle / torch.pi) * a + t * torch.sinc(t * angle / torch.pi) * b
    return torch.where((a + b).any(-1, keepdim=True), point / point.norm(dim=-1, keepdim=True), torch.nan)
