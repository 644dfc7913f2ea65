"""`stylegan-fast train` and `stylegan-fast train-classifiers`"""

import json
from typing import Annotated, Any

import typer

from stylegan_fast.cli import options

_CONFIG = (
    "The paper's generator: b (traditional), c (+ styles), d (+ constant input), e (+ noise), f (+ mixing, default)."
)
_FMAP_BASE = "Layers at r px have 2 * this / r channels. Default: 8192."
_FMAP_MAX = "The most channels in a layer. Default: 512."

Data = Annotated[list[str], typer.Option(help="The images: a folder, archive, NumPy file or glob. May be repeated.")]
Resolution = Annotated[int | None, typer.Option(help="A power of two. Default: by the images, or the checkpoint's.")]
Seed = Annotated[int, typer.Option(help="Decides the first weights and every random draw.")]


def train(
    data: Data,
    outdir: options.Outdir,
    kimg: Annotated[int, typer.Option(help="The run's length, in thousands of real images.")] = 25_000,
    network: Annotated[str | None, typer.Option(help="A checkpoint to fine-tune: a path, a URL or a name.")] = None,
    resolution: Resolution = None,
    snapshot_kimg: Annotated[int, typer.Option(help="Thousands of images between snapshots.")] = 200,
    config: Annotated[str | None, typer.Option(help=_CONFIG)] = None,
    mapping_layers: Annotated[
        int | None, typer.Option(help="Of a new generator. Default: 8, or 0 for config b.")
    ] = None,
    latent_dim: Annotated[int | None, typer.Option(help="The size of z and w. Default: 512.")] = None,
    fmap_base: Annotated[int | None, typer.Option(help=_FMAP_BASE)] = None,
    fmap_max: Annotated[int | None, typer.Option(help=_FMAP_MAX)] = None,
    channels: Annotated[int | None, typer.Option(help="1 for grey images. Default: 3.")] = None,
    labels: Annotated[
        bool, typer.Option("--labels", help="Make new networks conditional on the images' labels.")
    ] = False,
    grow: Annotated[bool, typer.Option(help="Grow from 8 px, or keep one resolution.")] = True,
    phase_kimg: Annotated[float, typer.Option(help="The length of each resolution's phase, and of each fade.")] = 600,
    warmup_kimg: Annotated[
        float | None, typer.Option(help="Train only the discriminator at first. Default: if a checkpoint has none.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="Over all ranks. Default: by the resolution.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Default: by the resolution.")] = None,
    ema_kimg: Annotated[float, typer.Option(help="The half-life of the averaged generator.")] = 10,
    ema_rampup: Annotated[float, typer.Option(help="Keep it within this share of the run so far; 0 is off.")] = 0.05,
    r1_gamma: Annotated[float, typer.Option(help="The weight of R1.")] = 10,
    r1_interval: Annotated[
        int, typer.Option(help="Apply R1 once in this many steps, that many times as strongly.")
    ] = 1,
    mixing: Annotated[
        float | None, typer.Option(help="The share of batches with two latents. Default: 0.9 for f.")
    ] = None,
    mirror: Annotated[bool, typer.Option("--mirror", help="Flip half of the real images.")] = False,
    augment: Annotated[str, typer.Option(help="For small sets: some of color,translation,cutout.")] = "",
    seed: Seed = 0,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
) -> None:
    """Train or fine-tune a StyleGAN. Run again, it resumes. Under torchrun, ranks share each batch."""
    arguments = dict(locals())  # all but a few are the library's, under the same names
    from stylegan_fast import training
    from stylegan_fast.data import open_images
    from stylegan_fast.ranks import torchrun_ranks

    del arguments["data"], arguments["skip_unreadable"], arguments["as_json"]
    with torchrun_ranks() as ranks:
        images = open_images(data, skip_unreadable=skip_unreadable, ranks=ranks)
        report = training.train(images, ranks=ranks, **arguments)
    if ranks.rank == 0:
        summary = f"{report.snapshot}: {report.kimg:g} kimg, lod {report.lod:.3g}, {report.skipped} updates skipped"
        print(json.dumps(report._asdict(), default=str) if as_json else summary)


def train_classifiers(
    data: Data,
    outdir: options.Outdir,
    kimg: Annotated[int, typer.Option(help="Thousands of images that each classifier sees.")] = 150,
    resolution: Annotated[int | None, typer.Option(help="A power of two. Default: by the images, up to 256.")] = None,
    fmap_base: Annotated[int, typer.Option(help=_FMAP_BASE, show_default=False)] = 8192,
    fmap_max: Annotated[int, typer.Option(help=_FMAP_MAX, show_default=False)] = 512,
    seed: Seed = 0,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
) -> None:
    """Train a classifier for each attribute of a labelled set, for linear separability. Run again, it resumes."""
    from stylegan_fast import training
    from stylegan_fast.data import open_images

    sizes: dict[str, Any] = {"resolution": resolution, "fmap_base": fmap_base, "fmap_max": fmap_max}
    images = open_images(data, skip_unreadable=skip_unreadable)
    found = training.train_classifiers(
        images, outdir, kimg=kimg, seed=seed, device=device, precision=precision, **sizes
    )
    lines = [
        f"{classifier.path}: {classifier.accuracy:.1%} balanced accuracy on held-out images" for classifier in found
    ]
    print(json.dumps({"classifiers": [c._asdict() for c in found]}, default=str) if as_json else "\n".join(lines))
