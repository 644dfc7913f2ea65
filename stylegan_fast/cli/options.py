"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Network = Annotated[str, typer.Option(help="A checkpoint's path or URL, or a name such as demo or ffhq.")]
Outdir = Annotated[Path, typer.Option(help="The folder to write to.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N; auto takes a GPU if there is one.")]
Precision = Annotated[str, typer.Option(help="auto (float16 on a GPU, float32 on a CPU), float16 or float32.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]
SkipUnreadable = Annotated[bool, typer.Option("--skip-unreadable", help="Leave out images that cannot be read.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

Psi = Annotated[
    float, typer.Option("--psi", "--trunc", help="Truncation: 1 is none, 0 the mean image, below 0 the opposite image.")
]
Cutoff = Annotated[int | None, typer.Option(help="Truncate only this many layers, from the coarsest. Default: all.")]
Label = Annotated[int | None, typer.Option("--class", help="The class, for a conditional network.")]
NoiseMode = Annotated[str, typer.Option(help="const (the network's stored noise), random (set by the seed) or none.")]
BatchSize = Annotated[int | None, typer.Option(help="Images made at once. Default: by the network and the device.")]
Seeds = Annotated[str, typer.Option(help="Seeds and ranges, such as 0-3,123.")]
Size = Annotated[int | None, typer.Option(help="Each image's side in the figure, in pixels. Default: by the network.")]
Cut = Annotated[int | None, typer.Option(help="The number of early layers. Default: 4, which ends at 8x8.")]
