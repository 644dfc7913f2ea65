"""`stylegan-fast sweep`"""

import json
import sys
from typing import Annotated, Any

import typer

from stylegan_fast.cli import options
from stylegan_fast.cli.metric_options import with_metric_options
from stylegan_fast.errors import InputError, printable


@with_metric_options
def sweep(
    checkpoints: Annotated[list[str], typer.Argument(help="Files, folders, globs, URLs, or names such as ffhq.")],
    outdir: options.Outdir,
    resolution: Annotated[int | None, typer.Option(help="The image size, for files that do not store it.")] = None,
    spread: Annotated[str, typer.Option(help="What torchrun's ranks divide: checkpoints, samples or auto.")] = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a report that no sweep made.")] = False,
    as_json: options.Json = False,
    *,
    evaluation: dict[str, Any],
) -> None:
    """Measure many checkpoints, and write a table, curves and a report. Run again, it does only what is new."""
    from rich.console import Console

    from stylegan_fast import sweeping
    from stylegan_fast.progress import rank_progress_bar
    from stylegan_fast.ranks import torchrun_ranks
    from stylegan_fast.sweeping.folder import REPORT

    def say(line: str) -> None:
        print(printable(line), file=sys.stderr, flush=True)

    with torchrun_ranks() as ranks:
        found = sweeping.sweep(
            checkpoints,
            outdir=outdir,
            resolution=resolution,
            ranks=ranks,
            spread=spread,
            overwrite=overwrite,
            progress=lambda stage: rank_progress_bar(stage, ranks.rank, ranks.size),
            on_result=lambda name, result: say(f"{name}: {result} ({result.seconds:.1f} s)"),
            **evaluation,
        )
    if ranks.rank:  # the first rank's status speaks for all: torchrun would kill it before it had printed
        return
    if as_json:
        print(json.dumps({"outdir": str(outdir), "ranks": ranks.size, **found.to_dict()}))
    else:
        Console(width=None if sys.stdout.isatty() else 1000).print(found)
        stored = sum(len(row.results) for row in found.rows) - found.measured
        print(f"{found.measured} measured, {stored} already there. The report is {outdir / REPORT}", flush=True)
    for name, why in found.skipped.items():
        say(f"skipped {name}: {why}")
    for row in found.failed:
        say(f"failed {row.name}: {row.error}")
    if found.failed:
        raise InputError(f"{len(found.failed)} of {len(found.rows)} checkpoints failed")
