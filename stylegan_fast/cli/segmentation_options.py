"""What `segstats` and `missing` share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.errors import InputError
from stylegan_fast.files import refuse_existing, user_path

Segmenter = Annotated[
    str | None,
    typer.Option(help="A transformers model's name or folder.", show_default="openmmlab/upernet-convnext-tiny"),
]
Classes = Annotated[str | None, typer.Option(help="The number of classes, or a file with their names, one a line.")]
Unlabelled = Annotated[
    int | None, typer.Option("--unlabelled", "--unlabeled", help="The value that means no class, such as 0 or 255.")
]
Samples = Annotated[int, typer.Option(help="The most images of each side to segment.")]
Seed = Annotated[int, typer.Option(help="Decides the generated sample.")]
Size = Annotated[int, typer.Option(help="The side at which images are segmented, in pixels.")]


def check_outputs(outdir: Path, names: Iterable[str], sources: Iterable[str], overwrite: bool) -> Path:
    """The folder, made ready before any work is done."""
    folder, inputs = user_path(outdir), {user_path(source).resolve() for source in sources}
    if folder.is_file():
        raise InputError(f"{outdir} is a file; --outdir takes a folder")
    for path in (folder / name for name in names):
        # A figure among the images would be read as one of them next time.
        if taken := inputs & {path.resolve(), *path.resolve().parents}:
            raise InputError(f"{path} would be written into the input {taken.pop()}; choose another --outdir")
        if not overwrite:
            refuse_existing(path)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
