"""`stylegan-fast noise`"""

from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.cli.figure_file import figure_file


def noise(
    network: options.Network = "demo",
    seeds: options.Seeds = "0-2",
    shown: Annotated[int, typer.Option(help="Draws of the noise to show.")] = 3,
    realizations: Annotated[int, typer.Option(help="Draws that the deviation is taken over.")] = 64,
    outdir: options.Outdir = Path("out"),
    psi: options.Psi = 0.7,
    cutoff: options.Cutoff = None,
    label: options.Label = None,
    size: options.Size = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Draw noise.png: draws of the noise, their per-pixel deviation, and noise in some layers only."""
    from stylegan_fast import figures, load_generator

    with figure_file(outdir, "noise.png", overwrite, as_json) as path:
        G = load_generator(network, device=device, precision=precision)
        figure = figures.noise(
            G,
            seeds,
            shown=shown,
            realizations=realizations,
            truncation_psi=psi,
            truncation_cutoff=cutoff,
            label=label,
            size=size,
        )
        figures.save_figure(figure, path, overwrite=overwrite)
