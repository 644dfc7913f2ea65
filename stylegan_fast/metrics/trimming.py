"""The mean that the path length protocols take, without the lowest and the highest percent."""

import math

import numpy as np

PERCENTILES = (1, 99)


def kept_range(values: np.ndarray) -> tuple[float, float]:
    """Each percentile is rounded outwards to a sample. Both ends are kept."""
    low, high = PERCENTILES
    return float(np.percentile(values, low, method="lower")), float(np.percentile(values, high, method="higher"))


def trimmed_mean(values: np.ndarray) -> tuple[float, float]:
    """The mean of the kept values, and its standard error if all are independent."""
    clipped = values.clip(*kept_range(values))
    kept = clipped == values
    # The cuts move with the sample too, so the kept values' own deviation would understate the error. The
    # winsorised deviation over the kept share does not.
    return float(values[kept].mean()), float(clipped.std(ddof=1) / kept.mean() / math.sqrt(len(values)))
