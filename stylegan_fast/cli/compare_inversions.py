"""`stylegan-fast compare-inversions`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.files import check_outdir, refuse_inside


def compare_inversions(
    network: options.Network = "demo",
    seeds: options.Seeds = "0-31",
    data: Annotated[list[Path] | None, typer.Option(help="Real images to reconstruct too. May be repeated.")] = None,
    real_count: Annotated[int, typer.Option(help="How many of them, evenly spaced.")] = 6,
    methods: Annotated[str, typer.Option(help="Which of the paper's methods, as letters.")] = "abcdef",
    steps: Annotated[int | None, typer.Option(help="Optimisation steps for each image. Default: as invert.")] = None,
    encoder: Annotated[str | None, typer.Option(help="The layer-wise encoder. Default: found or trained.")] = None,
    direct_encoder: Annotated[str | None, typer.Option(help="The direct encoder. Default: found or trained.")] = None,
    encoder_steps: Annotated[int | None, typer.Option(help="The training steps of encoders not given.")] = None,
    cut: options.Cut = None,
    perceptual_weight: Annotated[float, typer.Option(help="Of LPIPS, beside the pixel error. 0 needs no VGG.")] = 1.0,
    outdir: options.Outdir = Path("out"),
    size: options.Size = None,
    skip_unreadable: options.SkipUnreadable = False,
    batch_size: options.BatchSize = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Compare the six inversion methods of "Seeing What a GAN Cannot Generate": a table and two figures."""
    from stylegan_fast import load_generator
    from stylegan_fast.data import open_images
    from stylegan_fast.figures.sheet import tile_size
    from stylegan_fast.inversion import comparison_report
    from stylegan_fast.inversion.comparison import compare_methods
    from stylegan_fast.progress import progress_bar

    outdir = check_outdir(outdir, comparison_report.FILES, overwrite)
    refuse_inside(outdir / comparison_report.FILES[-1], data or ())
    real = open_images(data, skip_unreadable=skip_unreadable) if data else None
    G = load_generator(network, device=device, precision=precision)
    size = tile_size(G.img_resolution, size, 256)
    outdir.mkdir(parents=True, exist_ok=True)
    with progress_bar("Inverting") as progress:
        comparison = compare_methods(
            G, seeds, real, real_count=real_count, methods=methods, steps=steps, cut=cut,
            encoder=encoder, direct_encoder=direct_encoder, encoder_steps=encoder_steps,
            perceptual_weight=perceptual_weight, batch_size=batch_size, progress=progress,
        )  # fmt: skip
    comparison_report.write_report(comparison, outdir, size=size, overwrite=overwrite)
    if as_json:
        print(json.dumps(comparison_report.summary(comparison)))
    else:
        print(f"Mean correlation with the truth (and the worst image's)\n\n{comparison_report.table(comparison)}")
        print(f"\nWrote {', '.join(comparison_report.FILES)} in {outdir}")
