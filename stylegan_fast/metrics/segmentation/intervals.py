"""How far a class's change of area can be trusted."""

import numpy as np

CONFIDENCE = 0.95


def change_intervals(real: np.ndarray, generated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on each class's (generated - real) / real, which hold together with `CONFIDENCE`.

    Both are areas [images, classes], and every class occurs in `real`. Most classes are absent from most images, so a
    normal or a bootstrap interval would call a class that one real image has, and no generated one, certainly lost.
    Here each total is a gamma variable with the sample's mean and variance, so that their ratio follows F, and the
    side that could be larger is given one more sighting of a typical size. With equal sightings, that is the exact
    interval for a ratio of two Poisson counts.
    """
    from scipy.special import fdtri  # slow to import

    tail = (1 - CONFIDENCE) / 2 / max(1, real.shape[1])
    typical = (np.square(real).sum(0) + np.square(generated).sum(0)) / (real.sum(0) + generated.sum(0))

    def ratio(quantile: float, more_generated: np.ndarray | float, more_real: np.ndarray | float) -> np.ndarray:
        (above, freedom_above), (below, freedom_below) = _gamma(generated, more_generated), _gamma(real, more_real)
        return above / below * fdtri(freedom_above, freedom_below, quantile)

    return ratio(tail, 0, typical) - 1, ratio(1 - tail, typical, 0) - 1


def _gamma(areas: np.ndarray, extra: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The mean area, and the degrees of freedom of a scaled chi-square that varies as it does."""
    total, variance = areas.sum(0) + extra, len(areas) * areas.var(0, ddof=1) + np.square(extra)
    return total / len(areas), np.clip(2 * total**2 / np.maximum(variance, 1e-300 + 1e-9 * total**2), 1, None)
