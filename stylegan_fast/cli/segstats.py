"""`stylegan-fast segstats`"""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.cli import segmentation_options as shared
from stylegan_fast.errors import InputError
from stylegan_fast.files import check_outdir, write_file

PLOT, RESULTS = "segstats.png", "segstats.json"
UNFINISHED = ".{}.unfinished"  # beside a tally whose run has not ended, which the next run may replace


def segstats(
    real: Annotated[str, typer.Option("--real", "--data", help="Real images, their masks, or a saved tally.")],
    generated: Annotated[list[str] | None, typer.Option(help="The same of generated images; may repeat.")] = None,
    networks: Annotated[list[str] | None, typer.Option("--network", help="A network to sample; may repeat.")] = None,
    masks: Annotated[bool, typer.Option("--masks", help="The images are ready masks of class numbers.")] = False,
    classes: shared.Classes = None,
    unlabelled: shared.Unlabelled = None,
    segmenter: shared.Segmenter = None,
    size: shared.Size = 256,
    samples: shared.Samples = 10_000,
    seed: shared.Seed = 0,
    label: options.Label = None,
    outdir: Annotated[Path | None, typer.Option(help="A folder for the plot, the results and the tallies.")] = None,
    top: Annotated[int, typer.Option(min=1, max=150, help="How many classes to draw and to list.")] = 30,
    skip_unreadable: options.SkipUnreadable = False,
    batch_size: options.BatchSize = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Find which kinds of object a generator drops: FSD, its noise floor, and each class's change of area."""
    from stylegan_fast import load_generator
    from stylegan_fast.checkpoints.sources import locate
    from stylegan_fast.data import refuse_overlap, skipped_counts
    from stylegan_fast.figures import save_figure
    from stylegan_fast.metrics.segmentation import SegmentationTally, Tallier, compare_tallies, plot_comparisons
    from stylegan_fast.metrics.segmentation.plot import MAX_MODELS
    from stylegan_fast.progress import progress_bar
    from stylegan_fast.urls import public_names

    generated, networks = generated or [], networks or []
    sources = [*generated, *networks]
    names = public_names(sources)
    if not 1 <= len(sources) <= MAX_MODELS or len(set(sources)) < len(sources):
        raise InputError(f"name 1 to {MAX_MODELS} different things to compare, with --generated or --network")
    if masks and networks:
        raise InputError("--masks does not go with --network, which makes pictures; drop it, and name a segmenter")
    tallier = Tallier(
        segmenter,
        classes=classes,
        masks=masks,
        unlabelled=unlabelled,
        samples=samples,
        seed=seed,
        size=size,
        labels="data" if label is None else label,
        device=device,
        skip_unreadable=skip_unreadable,
        batch_size=batch_size,
        progress=progress_bar,
    )
    sides = [tallier.open(source) for source in (real, *generated)] + [locate(network)[0] for network in networks]
    for side in sides[1:]:
        refuse_overlap(sides[0], side)
    stems = ["real", *(f"{number}-{_stem(name)}" for number, name in enumerate(names, 1))]
    files = {at: f"{stems[at]}.tally.npz" for at, side in enumerate(sides) if not isinstance(side, SegmentationTally)}
    if outdir is not None:
        outdir = shared.check_outputs(outdir, [PLOT, RESULTS, *files.values()], [real, *sources], overwrite=True)
        kept = [name for name in files.values() if not (outdir / UNFINISHED.format(name)).exists()]
        check_outdir(outdir, [PLOT, RESULTS, *kept], overwrite)

    def tally(at: int) -> SegmentationTally:
        side = sides[at]
        if isinstance(side, Path):
            side = load_generator(side, device=device, precision=precision)
        found = tallier.generated(side) if at else tallier.real(side)
        if outdir is not None and at in files:  # at once, so that a later failure does not lose it
            (outdir / UNFINISHED.format(files[at])).touch()
            found.save(outdir / files[at], overwrite=overwrite or files[at] not in kept)
        return found

    truth, comparisons = tally(0), {}
    for at, name in enumerate(names, 1):
        comparisons[name] = comparison = compare_tallies(truth, tally(at))
        print(f"{name}: {comparison.summary(top)}", file=sys.stderr if as_json else sys.stdout, flush=True)
    models = [
        {"real": real, "generated": name} | comparisons[name].to_dict() | skipped_counts(real=sides[0], generated=side)
        for name, side in zip(names, sides[1:], strict=True)
    ]
    results = json.dumps(models[0] if len(models) == 1 else {"models": models})
    if as_json:
        print(results)
    if outdir is not None:
        plot = plot_comparisons(comparisons, top)
        write_file(outdir / RESULTS, results + "\n", overwrite=overwrite)
        save_figure(plot, outdir / PLOT, overwrite=overwrite)
        for note in outdir.glob(UNFINISHED.format("*.tally.npz")):
            note.unlink()
        print(outdir / PLOT, file=sys.stderr if as_json else sys.stdout)


def _stem(source: str) -> str:
    return re.sub(r"[^\w-]+", "_", Path(source.partition("?")[0]).stem)[:60]
