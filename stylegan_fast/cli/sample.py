"""`stylegan-fast sample`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.files import check_outdir


def sample(
    network: options.Network = "demo",
    seeds: Annotated[
        list[str] | None, typer.Option(help="Seeds and ranges, such as 0-99,123. May be repeated.")
    ] = None,
    latents: Annotated[
        Path | None, typer.Option("--latents", "--projected-w", help="Instead of seeds, a .npz or .npy of z or w.")
    ] = None,
    space: Annotated[str | None, typer.Option(help="z, w or w+, where the stored latents' shape does not say.")] = None,
    outdir: options.Outdir = Path("out"),
    format: Annotated[str, typer.Option(help="png, jpg, grid, npy, tar (shards of PNGs) or tar-jpg.")] = "png",
    psi: options.Psi = 1,
    cutoff: options.Cutoff = None,
    label: options.Label = None,
    noise_mode: options.NoiseMode = "const",
    quality: Annotated[int, typer.Option(help="Of JPEGs, from 1 to 100.")] = 95,
    shard_size: Annotated[int, typer.Option(help="Images in a tar shard.")] = 1000,
    columns: Annotated[int | None, typer.Option(help="Of a grid. Default: about square.")] = None,
    batch_size: options.BatchSize = None,
    workers: Annotated[int | None, typer.Option(help="Encoding threads. Default: one for each core.")] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write images for seeds or stored latents. Run it again to resume, or under torchrun to share the work."""
    from stylegan_fast import load_generator
    from stylegan_fast.latents import Seeds
    from stylegan_fast.progress import rank_progress_bar
    from stylegan_fast.sampling import torchrun_ranks, write_samples

    parsed = Seeds(", ".join(seeds)) if seeds else None  # a typing mistake should not wait for a download
    check_outdir(outdir)
    with torchrun_ranks() as ranks:
        G = load_generator(network, device=device, precision=precision)
        with rank_progress_bar("sampling", ranks.rank, ranks.size) as progress:
            report = write_samples(
                G,
                outdir,
                parsed,
                format=format,
                latents=latents,
                space=space,
                truncation_psi=psi,
                truncation_cutoff=cutoff,
                label=label,
                noise_mode=noise_mode,
                batch_size=batch_size,
                quality=quality,
                shard_size=shard_size,
                columns=columns,
                workers=workers,
                overwrite=overwrite,
                ranks=ranks,
                progress=progress,
            )
    if ranks.rank:
        return
    if as_json:
        print(json.dumps(report._asdict() | {"path": str(report.path), "device": str(G.device), "ranks": ranks.size}))
    else:
        skipped = f", {report.skipped} already there" if report.skipped else ""
        print(f"{report.path}: {report.written} written in {report.seconds:.1f} s{skipped}")
