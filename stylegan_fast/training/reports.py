"""What a run shows of itself: grids of images, and its losses as a table and as curves."""

import csv
import math
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from stylegan_fast.batching import choose_batch_size
from stylegan_fast.figures import save_figure
from stylegan_fast.files import atomic_path
from stylegan_fast.latents import seeds_to_z
from stylegan_fast.models.generator import Generator
from stylegan_fast.pictures import chart_image, to_pillow

COLUMNS = ("kimg", "lod", "g_loss", "d_loss", "r1", "real_score", "fake_score", "skipped")
_PANELS = {"loss": ("g_loss", "d_loss"), "score": ("real_score", "fake_score"), "R1": ("r1",), "lod": ("lod",)}


def grid_count(resolution: int) -> int:
    return 64 if resolution <= 256 else 16


def save_grid(images: np.ndarray, path: Path) -> None:
    """A square number of uint8 images [N, H, W, C], as one."""
    side, size = math.isqrt(len(images)), images.shape[1]
    grid = images.reshape(side, side, size, size, -1).swapaxes(1, 2).reshape(side * size, side * size, -1)
    save_figure(to_pillow(grid[..., : 3 if grid.shape[2] >= 3 else 1]), path, overwrite=True)


def save_fakes(G: Generator, labels: torch.Tensor | None, path: Path) -> None:
    """Seeds 0, 1, ... with the stored noise, so that a place in the grid can be followed through a run."""
    z, most = seeds_to_z(range(grid_count(G.img_resolution)), G.z_dim), choose_batch_size(G)
    batches = [
        G(z[at : at + most], None if labels is None else labels[at : at + most], noise_mode="const", uint8=True).cpu()
        for at in range(0, len(z), most)
    ]
    save_grid(torch.cat(batches).numpy(), path)


def save_losses(log: list[dict[str, float]], folder: Path) -> None:
    with atomic_path(folder / "losses.csv", overwrite=True) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(log)
    figure = Figure((7.5, 7), dpi=110)
    panels = figure.subplots(
        len(_PANELS), sharex=True, height_ratios=[3, 3, 2, 1], gridspec_kw={"top": 0.95, "hspace": 0.3}
    )
    for panel, (title, names) in zip(panels, _PANELS.items(), strict=True):
        for name in names:
            rows = [row for row in log if name in row]
            panel.plot([row["kimg"] for row in rows], [row[name] for row in rows], ".-", ms=2, lw=1, label=name)
        panel.set_ylabel(title)
        panel.spines[["top", "right"]].set_visible(False)
        if len(names) > 1:
            panel.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=2, frameon=False)
    panels[-1].set_xlabel("thousands of real images")
    save_figure(chart_image(figure), folder / "losses.png", overwrite=True)
