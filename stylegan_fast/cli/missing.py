"""`stylegan-fast missing`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.cli import segmentation_options as shared
from stylegan_fast.files import write_file

FIGURE, PLOT, RESULTS = "missing.png", "missing-statistics.png", "missing.json"


def missing(
    real: Annotated[str, typer.Option("--real", "--data", help="The real images.")],
    network: options.Network = "demo",
    generated: Annotated[str | None, typer.Option(help="The network's tally from segstats, or its images.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A class to look at, dropped or not; may repeat.")] = None,
    top: Annotated[int, typer.Option(help="How many of the dropped classes to look at.")] = 3,
    examples: Annotated[int, typer.Option(help="Images to invert for each class.")] = 4,
    segmenter: shared.Segmenter = None,
    classes: shared.Classes = None,
    unlabelled: shared.Unlabelled = None,
    size: shared.Size = 256,
    samples: shared.Samples = 10_000,
    seed: shared.Seed = 0,
    steps: Annotated[int | None, typer.Option(help="Of the optimisation, for each image. Default: as invert.")] = None,
    encoder: Annotated[str | None, typer.Option(help="An encoder's file. Default: found, or else trained.")] = None,
    perceptual_weight: Annotated[float | None, typer.Option(help="Of LPIPS. At 0, VGG is not loaded.")] = None,
    outdir: options.Outdir = Path("out"),
    skip_unreadable: options.SkipUnreadable = False,
    batch_size: options.BatchSize = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Show what a network leaves out: invert the real images that are richest in the classes that it drops."""
    from stylegan_fast import load_generator
    from stylegan_fast.figures import save_figure
    from stylegan_fast.inversion import draw_missing, find_missing
    from stylegan_fast.metrics import plot_comparisons
    from stylegan_fast.progress import progress_bar
    from stylegan_fast.urls import without_secrets

    outdir = shared.check_outputs(outdir, [FIGURE, PLOT, RESULTS], [real, generated], overwrite)
    found = find_missing(
        load_generator(network, device=device, precision=precision),
        real,
        segmenter,
        generated=generated,
        only=only,
        top=top,
        examples=examples,
        classes=classes,
        unlabelled=unlabelled,
        size=size,
        samples=samples,
        seed=seed,
        steps=steps,
        encoder=encoder,
        skip_unreadable=skip_unreadable,
        batch_size=batch_size,
        progress=progress_bar,
        **{} if perceptual_weight is None else {"perceptual_weight": perceptual_weight},
    )
    name = without_secrets(network)
    results = json.dumps({"real": real, "network": name} | found.to_dict())
    print(results if as_json else f"{name}: {found.comparison.summary()}\n{found.summary()}", flush=True)
    write_file(outdir / RESULTS, results + "\n", overwrite=overwrite)
    save_figure(plot_comparisons({name: found.comparison}), outdir / PLOT, overwrite=overwrite)
    if found.examples:
        save_figure(draw_missing(found), outdir / FIGURE, overwrite=overwrite)
    elif overwrite:
        (outdir / FIGURE).unlink(missing_ok=True)  # an earlier run's would pass for this one's
    if not as_json:
        print(outdir / (FIGURE if found.examples else PLOT))
