"""`stylegan-fast invert`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.files import check_outdir


def invert(
    images: Annotated[list[str], typer.Argument(help="Image files, folders or archives.")],
    network: options.Network = "demo",
    method: Annotated[
        str,
        typer.Option(
            help="w+ or w project; layerwise shows what the network cannot make. "
            "Also random-start, encoder and encoder-start."
        ),
    ] = "w+",
    steps: Annotated[int | None, typer.Option("--steps", "--num-steps", help="For each image. Default: 200.")] = None,
    outdir: options.Outdir = Path("out"),
    encoder: Annotated[Path | None, typer.Option(help="An encoder's file. Default: one is found or trained.")] = None,
    cut: options.Cut = None,
    label: Annotated[int | None, typer.Option("--class", help="The class to start in, if it is known.")] = None,
    seed: Annotated[int, typer.Option(help="Picks a random start.")] = 0,
    perceptual_weight: Annotated[float, typer.Option(help="Of LPIPS, beside the pixels' 1. 0 needs no VGG.")] = 1,
    video: Annotated[str | None, typer.Option(help="gif or mp4: also film the search.")] = None,
    skip_unreadable: options.SkipUnreadable = False,
    batch_size: options.BatchSize = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Reconstruct images with a network. Run it again to resume."""
    from stylegan_fast import load_generator
    from stylegan_fast.inversion import write_inversions
    from stylegan_fast.inversion.inverter import check_method
    from stylegan_fast.inversion.targets import open_targets
    from stylegan_fast.progress import progress_bar

    check_outdir(outdir)
    method, targets = check_method(method), open_targets(images, skip_unreadable)  # before any download
    G = load_generator(network, device=device, precision=precision)
    with progress_bar("steps") as progress:
        written = write_inversions(
            G,
            targets,
            outdir,
            method,
            steps=steps,
            encoder=encoder,
            cut=cut,
            label=label,
            seed=seed,
            perceptual_weight=perceptual_weight,
            batch_size=batch_size,
            video=video and video.lower(),
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        rows = [one._asdict() | {"folder": str(one.folder)} for one in written]
        print(json.dumps({"path": str(outdir), "method": method, "images": rows}))
        return
    for one in written:
        errors = ", ".join(f"{name} error {value:.4f}" for name, value in one.errors.items() if value is not None)
        print(f"{one.folder}: {errors}{' (already there)' if one.skipped else ''}")
