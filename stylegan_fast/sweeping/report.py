"""One HTML page that needs no other file, no network and no script."""

import base64
import io
import json
from collections.abc import Iterable
from typing import Any

import jinja2
import numpy as np

from stylegan_fast import __version__
from stylegan_fast.metrics.segmentation import Comparison, plot_comparisons
from stylegan_fast.sweeping.folder import Folder
from stylegan_fast.sweeping.pictures import COUNT, picture_name
from stylegan_fast.sweeping.table import Row, Sweep, rounded

MAX_STRIPS, MAX_SEGMENTATION_PLOTS, MAX_DROPPED = 100, 6, 8

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(sweep: Sweep, curves: bytes, folder: Folder) -> str:
    best = {metric: row for metric in sweep.metrics if (row := sweep.best(metric))}
    pictured = _spread([row for row in sweep.rows if row.weights], MAX_STRIPS, best.values())
    strips = {row.name: _inline(jpeg, "jpeg") for row in pictured if (jpeg := folder.recall(picture_name(row.weights)))}
    return _TEMPLATES.get_template("report.html").render(
        sweep=sweep,
        best=best,
        rivals={metric: _rivals(sweep, metric, row) for metric, row in best.items()},
        curves=_inline(curves, "png"),
        strips=strips,
        seeds=COUNT,
        segmentation={
            metric: _segmentation(sweep, metric, row)
            for metric, row in best.items()
            if "noise_floor" in row.results[metric].details and "classes" in row.results[metric].details
        },
        settings={metric: _settings(sweep, metric) for metric in best},
        rounded=rounded,
        release=__version__,
    )


def _rivals(sweep: Sweep, metric: str, best: Row) -> int:
    """How many other models are within two of the best one's standard errors."""
    winner = best.results[metric]
    others = {row.weights: row.results[metric] for row in sweep.rows if metric in row.results}
    del others[best.weights]
    return sum(other.value < winner.value + 2 * (winner.standard_error or 0) for other in others.values())


def _segmentation(sweep: Sweep, metric: str, best: Row) -> dict[str, Any]:
    shown = _spread([row for row in sweep.rows if metric in row.results], MAX_SEGMENTATION_PLOTS, [best])
    models = {row.name: Comparison.from_dict(row.results[metric].details) for row in shown}
    plot_comparisons(models).save(drawn := io.BytesIO(), "PNG")
    return {"plot": _inline(drawn.getvalue(), "png"), "models": models, "most": MAX_DROPPED}


def _settings(sweep: Sweep, metric: str) -> dict[str, str]:
    """Each setting's values. A few, such as the image size, differ from one checkpoint to another."""
    values: dict[str, dict[str, None]] = {}
    for row in (row for row in sweep.rows if metric in row.results):
        for name, value in row.results[metric].settings.items():
            values.setdefault(name, {})[value if isinstance(value, str) else json.dumps(value)] = None
    return {name: " or ".join(own) for name, own in values.items()}


def _spread(rows: list[Row], count: int, favourites: Iterable[Row]) -> list[Row]:
    """The favourites, and others at even steps that make up `count`."""
    kept = {row.name for row in favourites}
    others = [row.name for row in rows if row.name not in kept]
    steps = np.linspace(0, len(others) - 1, max(0, min(len(others), count - len(kept))))
    kept.update(others[round(step)] for step in steps)
    return [row for row in rows if row.name in kept]


def _inline(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
