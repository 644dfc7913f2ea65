"""`stylegan-fast interpolate`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from stylegan_fast.cli import options
from stylegan_fast.cli.figure_file import figure_file
from stylegan_fast.errors import InputError


def interpolate(
    network: options.Network = "demo",
    seeds: Annotated[str | None, typer.Option(help="Seeds and ranges, such as 0-3,123. Default: 0-3.")] = None,
    latents: Annotated[
        list[Path] | None,
        typer.Option(help="Stored latents to pass before any seeds, such as projected_w.npz. May be repeated."),
    ] = None,
    space: Annotated[str, typer.Option(help="w (along a line) or z (round the sphere).")] = "w",
    format: Annotated[str, typer.Option(help="strip, gif or mp4.")] = "strip",
    steps: Annotated[int | None, typer.Option(help="From one seed to the next. Default: 8, or 50 in a video.")] = None,
    fps: Annotated[float, typer.Option(help="A video's frames a second.")] = 25,
    loop: Annotated[bool, typer.Option(help="A video returns to the first seed.")] = True,
    caption: Annotated[bool, typer.Option(help="A video names its seeds under the image.")] = True,
    outdir: options.Outdir = Path("out"),
    psi: options.Psi = 0.7,
    cutoff: options.Cutoff = None,
    label: options.Label = None,
    size: options.Size = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Draw interpolate.png, .gif or .mp4: the way from each seed to the next."""
    from stylegan_fast import figures, load_generator
    from stylegan_fast.figures.origins import few_origins
    from stylegan_fast.progress import progress_bar

    if (suffix := format.lower().replace("strip", "png")) not in ("png", "gif", "mp4"):
        raise InputError(f"format is {format!r}; choose strip, gif or mp4")
    with figure_file(outdir, f"interpolate.{suffix}", overwrite, as_json) as path:
        G = load_generator(network, device=device, precision=precision)
        stops: list[Path | str] = list(latents or ())
        if seeds is not None or not stops or len(few_origins(G, stops)) == 1:  # one latent alone has nowhere to go
            stops.append("0-3" if seeds is None else seeds)
        shared: dict[str, Any] = {"truncation_psi": psi, "truncation_cutoff": cutoff, "label": label, "size": size}
        shared |= {"space": space} if steps is None else {"space": space, "steps": steps}
        if suffix == "png":
            figures.save_figure(figures.interpolate(G, stops, **shared), path, overwrite=overwrite)
        else:
            with progress_bar("frames") as progress:
                frames = figures.interpolation_frames(G, stops, loop=loop, caption=caption, progress=progress, **shared)
                figures.save_video(frames, path, fps=fps, overwrite=overwrite)
