"""What `segstats` and `missing` share."""

from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.files import check_outdir, refuse_inside, user_path

Segmenter = Annotated[
    str | None,
    typer.Option(help="A transformers model's name or folder. Default: openmmlab/upernet-convnext-tiny."),
]
Classes = Annotated[str | None, typer.Option(help="The number of classes, or a file with their names, one a line.")]
Unlabelled = Annotated[
    int | None, typer.Option("--unlabelled", "--unlabeled", help="The value that means no class, such as 0 or 255.")
]
Samples = Annotated[int, typer.Option(help="The most images of each side to segment.")]
Seed = Annotated[int, typer.Option(help="Decides the generated sample.")]
Size = Annotated[int, typer.Option(help="The side at which images are segmented, in pixels.")]


def check_outputs(outdir: Path, names: list[str], sources: list[str | None], overwrite: bool) -> Path:
    """The folder, made ready before any work is done."""
    for name in names:
        refuse_inside(user_path(outdir) / name, sources)
    folder = check_outdir(outdir, names, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
