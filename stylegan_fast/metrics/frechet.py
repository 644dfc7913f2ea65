"""The Fréchet distance between two Gaussians, in float64, and the statistics that fit one to features."""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_fast.ranks import Ranks

MAX_FEATURES = 16384  # a covariance of 2 GB
_CHUNK = 4096  # rows widened to float64 at once


def float64_home(device: torch.device) -> torch.device:
    """Apple's GPUs, among others, have no float64."""
    return device if device.type == "cuda" else torch.device("cpu")


class Frechet(NamedTuple):
    mean_term: float  # |m1 - m2|^2
    cov_term: float  # trace(S1 + S2 - 2 sqrt(S1 S2))

    @property
    def value(self) -> float:
        return self.mean_term + self.cov_term


class Gaussian:
    """A float64 mean [D] and covariance [D, D], of `count` rows."""

    def __init__(self, mean: Tensor, covariance: Tensor, count: int) -> None:
        self.mean, self.covariance, self.count = mean, covariance, count

    @classmethod
    def fit(cls, features: Any, name: str = "features") -> "Gaussian":
        """`features` is [N, D]: a tensor, an array or lists. The covariance divides by N - 1."""
        try:
            rows = features.detach() if isinstance(features, Tensor) else np.asarray(features)
        except ValueError:
            raise InputError(f"{name} has rows of different lengths") from None
        if rows.ndim != 2 or len(rows) < 2 or not 1 <= rows.shape[1] <= MAX_FEATURES:
            raise InputError(f"{name} has shape {list(rows.shape)}; expected [2 or more, 1 to {MAX_FEATURES}]")
        if rows.is_complex() if isinstance(rows, Tensor) else rows.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {rows.dtype}; expected real numbers")
        moments = Moments(rows.shape[1], rows.device if isinstance(rows, Tensor) else torch.device("cpu"))
        for at in range(0, len(rows), _CHUNK):
            chunk = rows[at : at + _CHUNK]
            moments.add(chunk if isinstance(chunk, Tensor) else torch.from_numpy(np.array(chunk, np.float64)))
        return moments.gaussian(name)

    @functools.cached_property
    def root(self) -> Tensor:
        """R [D, rank] with R R^T the covariance.

        Eigenvalues that are only rounding are dropped: their roots would be 1e-8 of the largest, not 1e-16. The
        correlations are decomposed, so that a feature on a small scale is not taken for rounding.
        """
        scale = self.covariance.diagonal().sqrt()
        divisor = torch.where(scale > 0, scale, 1)
        values, vectors = torch.linalg.eigh(self.covariance / divisor / divisor[:, None])
        kept = values > values[-1] * len(values) * torch.finfo(values.dtype).eps
        return scale[:, None] * vectors[:, kept] * values[kept].sqrt()


class Moments:
    """The running mean and scatter of rows, in memory that does not grow with them. Adding waits for no device."""

    def __init__(self, size: int, device: torch.device) -> None:
        home = float64_home(device)
        self.count = 0
        self.mean = torch.zeros(size, dtype=torch.float64, device=home)
        self.scatter = torch.zeros(size, size, dtype=torch.float64, device=home)

    def add(self, rows: Tensor) -> None:
        """Chan's update, which centres each batch: raw sums of squares would cancel."""
        rows = rows.to(self.mean.device).double()
        mean, total = rows.mean(0), self.count + len(rows)
        step = mean - self.mean
        centred = torch.cat([rows - mean, step[None] * (self.count * len(rows) / total) ** 0.5])
        self.scatter.addmm_(centred.T, centred)
        self.mean += step * (len(rows) / total)
        self.count = total

    def gaussian(self, name: str = "features", ranks: Ranks | None = None) -> Gaussian:
        """Of the rows of all `ranks`, every one of which must call this."""
        count, mean, scatter = self.count, self.mean, self.scatter
        if ranks is not None and ranks.size > 1:
            count = ranks.total(self.count)
            mean = ranks.add_up((self.mean * (self.count / count)).cpu()).to(mean.device)
            step = self.mean - mean
            scatter = ranks.add_up(scatter.addr(step, step, alpha=self.count).cpu()).to(mean.device)
        if not (mean.isfinite().all() and scatter.isfinite().all()):
            raise InputError(f"{name}: some values are NaN, infinite or too large to square")
        return Gaussian(mean, scatter / (count - 1), count)


def frechet(a: Gaussian, b: Gaussian) -> Frechet:
    """Real, finite and never negative, whatever the covariances' rank.

    The trace of sqrt(S1 S2) is the sum of the singular values of R1^T R2, so no matrix square root is taken.
    """
    if len(a.mean) != len(b.mean):
        raise InputError(f"one set has {len(a.mean)} features, and the other {len(b.mean)}")
    device = a.mean.device
    shared = torch.linalg.svdvals(a.root.T @ b.root.to(device), driver="gesvd" if a.mean.is_cuda else None).sum()
    spread = float(a.covariance.trace()) + float(b.covariance.trace()) - 2 * float(shared)
    return Frechet(float((a.mean - b.mean.to(device)).square().sum()), max(0.0, spread))


def warn_if_few(a: Gaussian, b: Gaussian) -> None:
    if (count := min(a.count, b.count)) <= len(a.mean):
        warnings.warn(
            f"stylegan-fast: {count} samples cannot span {len(a.mean)} features, so the Fréchet distance is much too "
            "high; compare it only with distances from equally many samples",
            stacklevel=3,
        )


def frechet_distance(features_a: Any, features_b: Any) -> float:
    """The squared Fréchet distance, as in FID, between Gaussians fitted to the rows of [N, D] and [M, D]."""
    a, b = Gaussian.fit(features_a, "features_a"), Gaussian.fit(features_b, "features_b")
    distance = frechet(a, b).value
    warn_if_few(a, b)
    return distance
