"""Drawing how the pairs' path lengths are spread."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from stylegan_fast.errors import InputError
from stylegan_fast.metrics.metric import Result
from stylegan_fast.metrics.trimming import kept_range
from stylegan_fast.pictures import chart_image


def histogram(results: Sequence[Result]) -> Image.Image:
    """A panel for each result, on one axis. That is logarithmic, since a few lengths are many times the rest."""
    samples = [result.values for result in results if result.values is not None and result.values.any()]
    if not results or len(samples) < len(results):
        raise InputError("a histogram needs results that hold each pair's length, and some length above zero")
    low, high = min(values[values > 0].min() for values in samples), max(values.max() for values in samples)
    bins = int(np.clip(2 * max(map(len, samples)) ** 0.5, 10, 100))
    edges = np.geomspace(low / 1.05, high * 1.05, bins + 1)
    figure = Figure((7.5, 0.9 + 1.9 * len(results)), dpi=130, layout="constrained")
    panels = figure.subplots(len(results), sharex=True, squeeze=False)[:, 0]
    for panel, result, values in zip(panels, results, samples, strict=True):
        kept, shown = values.clip(*kept_range(values)) == values, values.clip(low)
        labels = ["averaged", "lowest and highest 1%"]
        panel.hist([shown[kept], shown[~kept]], edges, stacked=True, color=["#4878a8", "#e0913a"], label=labels)
        panel.axvline(result.value, color="#1a1a1a", linewidth=1, label="result")
        panel.set_title(f"{result}, from {len(values):,} pairs".replace("+/-", "±"), loc="left", parse_math=False)
        panel.set(xscale="log", ylabel="pairs")
        panel.locator_params("y", integer=True)
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("path length of a pair")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return chart_image(figure)
