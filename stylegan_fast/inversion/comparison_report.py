"""The comparison as a table, scatter plots and a sheet of reconstructions."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from stylegan_fast.figures.saving import save_figure
from stylegan_fast.figures.sheet import Group, Sheet, tile_size
from stylegan_fast.files import check_outdir, write_file
from stylegan_fast.inversion.comparison import APPROACHES, QUANTITIES, Comparison, Score
from stylegan_fast.pictures import chart_image

FILES = ("comparison.md", "comparison.json", "scatter.png", "reconstructions.png")


def write_report(comparison: Comparison, outdir: Path, *, size: int | None = None, overwrite: bool = False) -> None:
    outdir = check_outdir(outdir, FILES, overwrite)
    for name, text in zip(FILES[:2], (table(comparison), json.dumps(summary(comparison), indent=1)), strict=True):
        write_file(outdir / name, text + "\n", overwrite=overwrite)
    save_figure(scatter_plots(comparison), outdir / FILES[2], overwrite=overwrite)
    save_figure(reconstructions(comparison, size), outdir / FILES[3], overwrite=overwrite)


def summary(comparison: Comparison) -> dict[str, Any]:
    """Each quantity's mean correlation, its lowest, and every image's."""

    def described(score: Score) -> dict[str, Any]:
        columns = dict(zip(QUANTITIES, score.correlations.T, strict=True))
        columns |= {} if score.real_correlations is None else {"real_pixels": score.real_correlations}
        return {name: {"mean": c.mean(), "lowest": c.min(), "each": c.tolist()} for name, c in columns.items()}

    methods = {letter: described(score) for letter, score in comparison.scores.items()}
    baseline = described(comparison.baseline)
    return {"version": 1, "settings": comparison.settings, "methods": methods, "mean_latent": baseline}


def table(comparison: Comparison) -> str:
    """Markdown: mean correlations, with the worst image's in brackets."""
    head = ["Method", *_headings(comparison), *([] if comparison.real is None else ["Pixels of real images"])]
    named = {f"({letter}) {APPROACHES[letter].title}": score for letter, score in comparison.scores.items()}
    rows = [head]
    for title, score in (named | {"The mean latent, for every image": comparison.baseline}).items():
        columns = [*score.correlations.T, *([] if score.real_correlations is None else [score.real_correlations])]
        cells = [f"{column.mean():.4f} ({column.min():.3f})" for column in columns]
        rows.append([title, *cells, ""][: len(head)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def scatter_plots(comparison: Comparison) -> Image.Image:
    """True against estimated entries: a row for each quantity, and a column for each method."""
    count = len(comparison.scores)
    figure = Figure((0.9 + 1.55 * count, 5.4), dpi=110, layout="constrained")
    grid = figure.subplots(len(QUANTITIES), count, sharex="row", sharey="row", squeeze=False)
    for row, (panels, heading) in enumerate(zip(grid, _headings(comparison), strict=True)):
        low, high = np.quantile(comparison.baseline.points[0, :, row], [0.001, 0.999])  # trained models have spikes
        limits = (low - 0.1 * (high - low) - 1e-6, high + 0.1 * (high - low) + 1e-6)
        for panel, (letter, score) in zip(panels, comparison.scores.items(), strict=True):
            panel.plot(limits, limits, color="#b4b4b4", linewidth=0.6, zorder=0)
            panel.scatter(*score.points[:, :, row], s=2, color="#4878a8", alpha=0.3, linewidths=0)
            panel.text(0.05, 0.95, f"{score.correlations[:, row].mean():.4f}", transform=panel.transAxes, va="top")
            panel.set(xlim=limits, ylim=limits, box_aspect=1, title="" if row else f"({letter})")
            panel.tick_params(labelsize=8)
            panel.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel(heading)
    figure.supxlabel("true value", size=10)
    figure.supylabel("estimate", size=10)
    return chart_image(figure)


def reconstructions(comparison: Comparison, size: int | None = None) -> Image.Image:
    """The targets in the first row, and each method's reconstructions below them."""
    sets = {"generated": comparison.generated, "real": comparison.real}
    columns = [Group([""] * len(images), title) for title, images in sets.items() if images is not None]
    rows = [Group(["target"]), Group([f"({letter})" for letter in comparison.scores])]
    sheet = Sheet(tile_size(comparison.generated.shape[1], size, 256), rows, columns)
    for row, source in enumerate([comparison, *comparison.scores.values()]):
        assert isinstance(source, Comparison | Score)
        sheet.fill(row, 0, [*source.generated, *(() if source.real is None else source.real)])
    return sheet.image


def _headings(comparison: Comparison) -> list[str]:
    return [f"Latent {comparison.settings['latent']}", f"Layer {comparison.settings['cut']} features", "Pixels"]
