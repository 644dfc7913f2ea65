"""`stylegan-fast mix`"""

from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.cli.figure_file import figure_file


def mix(
    network: options.Network = "demo",
    rows: Annotated[
        str | None, typer.Option("--rows", "--seeds", help="Seeds of source A, whose styles are kept. Default: 0,1.")
    ] = None,
    latents: Annotated[
        list[Path] | None, typer.Option(help="Stored latents as source A, such as projected_w.npz. May be repeated.")
    ] = None,
    columns: Annotated[
        str, typer.Option("--columns", "--cols", help="Seeds, or a .npz or .npy, of source B, which lends some.")
    ] = "2,5,12,17,44",
    layers: Annotated[
        list[str] | None,
        typer.Option(help="coarse, middle, fine (default: all three) or numbers like 0-3. May be repeated."),
    ] = None,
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
    """Draw mix.png: images whose coarse, middle or fine styles come from a second source."""
    from stylegan_fast import figures, load_generator

    with figure_file(outdir, "mix.png", overwrite, as_json) as path:
        G = load_generator(network, device=device, precision=precision)
        kept = [*(latents or ()), *([] if rows is None else [rows])] or ["0,1"]
        figure = figures.mix(
            G, kept, columns, *layers or (), truncation_psi=psi, truncation_cutoff=cutoff, label=label, size=size
        )
        figures.save_figure(figure, path, overwrite=overwrite)
