"""Drawing each metric against training progress, or for unrelated models side by side."""

import collections
import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from stylegan_fast.captions import shortened_apart
from stylegan_fast.errors import printable
from stylegan_fast.pictures import chart_image
from stylegan_fast.sweeping.table import Row, Sweep

MAX_LEVELS = 4  # models without a number that are drawn across a run's curves, such as its final one or a baseline
MAX_LABELS = 40
LOG_RATIO = 30  # values that span more than this get a logarithmic axis
_BEST: dict[str, Any] = {
    "marker": "o",
    "markersize": 11,
    "markerfacecolor": "none",
    "color": "#1a1a1a",
    "linestyle": "none",
}


def draw_curves(sweep: Sweep) -> Image.Image:
    """A panel for each metric. Bars and bands span one standard error each way."""
    rows = [row for row in sweep.rows if row.results]
    unit, runs, levels = arrange(rows)
    columns = min(2, len(sweep.metrics))
    lines = math.ceil(len(sweep.metrics) / columns)
    height = 2.9 if runs else 1.2 + 0.22 * min(len(rows), MAX_LABELS)
    named: list[tuple[str, Any]] = [*((run, "-") for run in runs), *((row.name, "--") for row in levels)][:MAX_LABELS]
    height = height * lines + 0.3 + 0.22 * math.ceil((len(named) + 1) / (columns + 1))
    figure = Figure((7.5 if columns == 1 else 10, height), dpi=130, layout="constrained")
    for at, metric in enumerate(sweep.metrics):
        panel = figure.add_subplot(lines, columns, at + 1)
        panel.set_title(metric, loc="left", parse_math=False)
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_axisbelow(True)
        panel.grid(color="#ececec")
        if (best := sweep.best(metric)) is None:
            panel.set(xticks=[], yticks=[])
            panel.text(0.5, 0.5, "no result", ha="center", color="#555555")
            continue
        values = [row.results[metric].value for row in rows if metric in row.results]
        scale = "log" if 0 < LOG_RATIO * min(values) < max(values) else "linear"
        if runs:
            panel.set(xlabel=unit, yscale=scale)
            _draw_runs(panel, metric, runs, levels, best)
        else:
            panel.set(xscale=scale)
            _draw_models(panel, metric, rows, best, labelled=at % columns == 0)
    handles = [
        Line2D([], [], **_look(at), linestyle=style, markersize=4 * (style == "-"))
        for at, (_, style) in enumerate(named)
    ]
    labels = [*_labels([name for name, _ in named]), "best"]
    legend = figure.legend([*handles, Line2D([], [], **_BEST)], labels, loc="outside lower center", ncols=columns + 1)
    legend.set_frame_on(False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return chart_image(figure)


def arrange(rows: list[Row]) -> tuple[str, dict[str, list[Row]], list[Row]]:
    """The unit of progress, each run's rows in order, and the other rows. No runs means that curves make no sense."""
    units = collections.Counter(row.checkpoint.unit for row in rows if row.checkpoint.unit)
    unit = max(units, key=units.__getitem__, default=None)
    runs: dict[str, list[Row]] = {}
    for row in rows:
        if row.checkpoint.unit == unit:
            runs.setdefault(row.checkpoint.run, []).append(row)
    levels = [row for row in rows if row.checkpoint.unit != unit]
    if unit is None or len(levels) > max(MAX_LEVELS, len(runs)) or max(map(len, runs.values())) < 2:
        return "", {}, []
    return unit, {run: sorted(own, key=lambda row: row.checkpoint.progress or 0) for run, own in runs.items()}, levels


def _draw_runs(panel: Axes, metric: str, runs: dict[str, list[Row]], levels: list[Row], best: Row) -> None:
    for at, rows in enumerate(runs.values()):
        x, (y, error) = [row.checkpoint.progress or 0 for row in rows], _values(metric, rows)
        panel.update_datalim([(value, 1) for value in x], updatey=False)  # failures too, so that panels share an axis
        panel.plot(x, y, **_look(at), markersize=4 if len(x) < 50 else 2)
        band = [[value + side * width for value, width in zip(y, error, strict=True)] for side in (-1, 1)]
        panel.fill_between(x, band[0], band[1], color=f"C{at}", alpha=0.15, linewidth=0)
    for at, row in enumerate(levels, len(runs)):
        if metric in row.results:
            panel.axhline(row.results[metric].value, color=f"C{at}", linestyle="--", linewidth=1.2)
    if all(row is not best for row in levels):
        panel.plot(best.checkpoint.progress or 0, best.results[metric].value, **_BEST)


def _draw_models(panel: Axes, metric: str, rows: list[Row], best: Row, labelled: bool) -> None:
    values, errors = _values(metric, rows)
    panel.errorbar(values, range(len(rows)), xerr=errors, fmt="o", markersize=5)
    panel.plot(best.results[metric].value, [row.name for row in rows].index(best.name), **_BEST)
    ticks = range(0, len(rows), math.ceil(len(rows) / MAX_LABELS))
    panel.set_yticks(ticks, [label * labelled for label in _labels([rows[at].name for at in ticks])], parse_math=False)
    panel.set_ylim(len(rows) - 0.4, -0.6)


def _look(number: int) -> dict[str, Any]:
    """Colours repeat after ten."""
    return {"color": f"C{number}", "marker": "os^D"[number // 10 % 4]}


def _values(metric: str, rows: list[Row]) -> tuple[list[float], list[float]]:
    """A failure leaves a gap."""
    results = [row.results.get(metric) for row in rows]
    return [r.value if r else math.nan for r in results], [(r and r.standard_error) or 0 for r in results]


def _labels(names: list[str]) -> list[str]:
    return shortened_apart([printable(name) for name in names], 40)
