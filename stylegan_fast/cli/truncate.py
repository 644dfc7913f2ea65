"""`stylegan-fast truncate`"""

from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.cli.figure_file import figure_file


def truncate(
    network: options.Network = "demo",
    seeds: options.Seeds = "0-3",
    psis: Annotated[str, typer.Option("--psis", "--psi", help="A psi for each column.")] = "1,0.7,0.5,0,-0.5,-1",
    outdir: options.Outdir = Path("out"),
    cutoff: options.Cutoff = None,
    label: options.Label = None,
    size: options.Size = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Draw truncate.png: each image as psi falls from 1, through the mean image, to -1."""
    from stylegan_fast import figures, load_generator

    with figure_file(outdir, "truncate.png", overwrite, as_json) as path:
        G = load_generator(network, device=device, precision=precision)
        figure = figures.truncate(G, seeds, psis, truncation_cutoff=cutoff, label=label, size=size)
        figures.save_figure(figure, path, overwrite=overwrite)
