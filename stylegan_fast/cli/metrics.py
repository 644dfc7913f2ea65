"""`stylegan-fast metrics`"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stylegan_fast.cli import options
from stylegan_fast.cli.metric_options import with_metric_options
from stylegan_fast.errors import InputError
from stylegan_fast.files import check_outdir, refuse_inside, user_path


@with_metric_options
def metrics(
    network: Annotated[
        str | None, typer.Option(help="A checkpoint's path or URL, or a name such as ffhq. Default: demo.")
    ] = None,
    generated: Annotated[list[Path] | None, typer.Option(help="Images to measure, in place of a network's.")] = None,
    histogram: Annotated[Path | None, typer.Option(help="A .png file to draw the path lengths in.")] = None,
    save_statistics: Annotated[Path | None, typer.Option(help="A folder to save the real statistics in.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    *,
    evaluation: dict[str, Any],
) -> None:
    """Measure a network, or a set of images: FID, path length and more. Under torchrun, ranks share the work."""
    from stylegan_fast import load_generator
    from stylegan_fast.data import open_images
    from stylegan_fast.metrics import Evaluator, Failure, PathLength
    from stylegan_fast.progress import rank_progress_bar
    from stylegan_fast.ranks import torchrun_ranks
    from stylegan_fast.urls import without_secrets

    # A typing mistake should not wait for a download, nor a taken file name for the measurement.
    evaluator = Evaluator(**evaluation, progress=lambda stage: rank_progress_bar(stage, ranks.rank, ranks.size))
    paths = [name for name, metric in evaluator.metrics.items() if isinstance(metric, PathLength)]
    if generated and network is not None:
        raise InputError("pass --network or --generated, not both")
    if generated and paths:
        raise InputError(f"{paths[0]} needs a network; for --generated images pass --data, and a metric such as fid50k")
    if histogram is not None:
        histogram = user_path(histogram)
        if histogram.suffix.lower() != ".png":
            raise InputError(f"{histogram} should end in .png")
        if not paths:
            raise InputError("--histogram draws path lengths; add a metric such as ppl_wend")
        refuse_inside(histogram, [*(generated or ()), *(evaluation["data"] or ())])
        check_outdir(histogram.parent, [histogram.name], overwrite)
    if save_statistics is not None:
        if not (evaluation["data"] or evaluation["statistics"]):
            raise InputError("--save-statistics needs real images; pass --data")
        check_outdir(save_statistics).mkdir(parents=True, exist_ok=True)
    if evaluation["data"]:
        len(evaluator.bench.data)

    results, failures, device = [], [], evaluator.bench.device
    network = "demo" if network is None else network
    with torchrun_ranks() as ranks:
        G = (
            open_images(generated, skip_unreadable=evaluation["skip_unreadable"])
            if generated
            else load_generator(network, device, evaluation["precision"])
        )
        for name in evaluator.metrics:
            evaluator.settings(name)  # a missing file should not wait for another metric
        for outcome in evaluator.measure(G, ranks=ranks):
            if isinstance(outcome, Failure):
                failures.append(outcome)
                continue
            results.append(outcome)
            if ranks.rank == 0:  # at once, so that a later metric's failure does not lose it
                count = f"{outcome.settings['samples']} {'pairs' if outcome.metric in paths else 'images'}"
                line = f"{outcome} ({count} in {outcome.seconds:.1f} s)"
                print(line, file=sys.stderr if as_json else sys.stdout, flush=True)

    if ranks.rank:  # the first rank's status speaks for all: torchrun would kill it before it had saved
        return
    if as_json and results:
        subject = {"generated": list(map(str, generated))} if generated else {"network": without_secrets(network)}
        found = {result.metric: result.to_dict() for result in results}
        errors = {"errors": {name: str(error) for name, error in failures}} if failures else {}
        print(json.dumps({**subject, "device": str(device), "ranks": ranks.size, "results": found, **errors}))
    if save_statistics is not None:
        for path in evaluator.save_statistics(save_statistics):
            print(f"Real statistics are in {path}", file=sys.stderr)
    if histogram is not None and (lengths := [result for result in results if result.metric in paths]):
        from stylegan_fast.figures import save_figure
        from stylegan_fast.metrics.histogram import histogram as draw

        save_figure(draw(lengths), histogram, overwrite=overwrite)
    if failures:
        if len(evaluator.metrics) == 1:
            raise failures[0].error
        raise InputError("; ".join(f"{name}: {error}" for name, error in failures))
