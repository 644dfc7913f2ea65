"""The paper's plot: each class's mean area, and how the generated images change it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from stylegan_fast.captions import shortened, shortened_apart
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.metrics.metric import significant
from stylegan_fast.metrics.segmentation.comparison import ClassChange, Comparison
from stylegan_fast.pictures import chart_image

MAX_MODELS, MAX_SHOWN = 24, 150
_COLUMNS = 3
_TOP = 1.1  # of the change's axis
_REAL, _GENERATED, _DROPPED, _OTHER, _NOISE = "#4878a8", "#d62728", "#c2501f", "#8fb0d0", "#dcdcdc"


def plot_comparisons(models: Mapping[str, Comparison | Mapping[str, Any]], classes: int = 30) -> Image.Image:
    """The largest real classes, for each named model side by side. A model may be the `details` of an fsd result."""
    from matplotlib.figure import Figure  # slow to import, and measuring does without it

    if not 1 <= len(models) <= MAX_MODELS:
        raise InputError(f"the plot takes 1 to {MAX_MODELS} models, not {len(models)}")
    classes = require_count("the number of classes to plot", classes, 1, MAX_SHOWN)
    found = {name: it if isinstance(it, Comparison) else Comparison.from_dict(it) for name, it in models.items()}
    shown = [list(comparison.classes[:classes]) for comparison in found.values()]
    areas = [area for changes in shown for change in changes for area in (change.real, change.generated)]
    highest = 50 if max(areas, default=0) <= 45 else 110  # the paper's axis, where all fits in it
    lowest = min([0.01] + [change.real / 2 for changes in shown for change in changes])

    rows = -(-len(found) // _COLUMNS)
    columns = -(-len(found) // rows)
    width = max(4.6, 1.2 + max(map(len, shown)) / 6)
    figure = Figure((width * columns + 0.6, 4.6 * rows + 0.5), dpi=110, layout="constrained")
    panels = figure.subplots(2 * rows, columns, height_ratios=[1, 2] * rows, squeeze=False)
    for place in range(len(found), rows * columns):
        for panel in panels[-2:, place % columns]:
            panel.set_axis_off()
    titles = shortened_apart(list(found), 44)
    for place, (title, comparison, changes) in enumerate(zip(titles, found.values(), shown, strict=True)):
        row, column = divmod(place, columns)
        top, bottom = panels[2 * row : 2 * row + 2, column]
        scores = f"FSD {significant(comparison.fsd, 4)}, noise floor {significant(comparison.noise_floor, 2)}"
        top.set_title(f"{title}\n{scores}", loc="left", fontsize=11, parse_math=False)
        _draw_areas(top, changes, lowest, highest)
        _draw_changes(bottom, changes)
        for panel in (top, bottom):
            panel.set_xlim(-1, len(changes))
            panel.spines[["top", "right"]].set_visible(False)
        if column == 0:
            top.set_ylabel("mean area, %")
            bottom.set_ylabel("(generated - real) / real")
    legend: dict[str, Any] = {}
    for panel in panels.flat:
        handles, labels = panel.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3 if columns == 1 else 5, frameon=False)
    return chart_image(figure)


def _draw_areas(panel: Any, changes: list[ClassChange], lowest: float, highest: float) -> None:
    panel.set(yscale="log", ylim=(lowest, highest), xticks=[])
    panel.bar(range(len(changes)), [change.real for change in changes], color=_REAL, label="real")
    generated = [max(change.generated, lowest) for change in changes]  # zero has no logarithm
    panel.plot(generated, ".-", color=_GENERATED, linewidth=2, clip_on=False, in_layout=False, label="generated")


def _draw_changes(panel: Any, changes: list[ClassChange]) -> None:
    places = np.arange(len(changes))
    values, low, high, noise = np.array([[it.change, it.low, it.high, it.noise] for it in changes]).reshape(-1, 4).T
    panel.bar(places, 4 * noise, 1, -2 * noise, color=_NOISE, label="real against real, ±2 sd")
    panel.bar(places, values, color=_OTHER)
    if (dropped := high < 0).any():
        panel.bar(places[dropped], values[dropped], color=_DROPPED, label="dropped")
    panel.vlines(places, low, np.minimum(high, 2), color="#1a1a1a", linewidth=0.7, label="95% interval")
    panel.axhline(0, color="#1a1a1a", linewidth=0.5)
    for place in places[values > _TOP]:
        panel.text(place, _TOP + 0.02, significant(values[place], 3), ha="center", va="bottom", rotation=90, size=7)
    names = [shortened(change.name.split(",")[0], 18) for change in changes]
    panel.set_xticks(places, names, rotation="vertical", parse_math=False)
    panel.set_ylim(-1, _TOP)
