"""`stylegan-fast train-encoder`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.files import user_path


def train_encoder(
    output: Annotated[
        Path | None, typer.Argument(help="The .safetensors file to write, or to resume. Default: in --outdir.")
    ] = None,
    network: options.Network = "demo",
    outdir: options.Outdir = Path("out"),
    kind: Annotated[str, typer.Option(help="layerwise, or direct for one network trained end to end.")] = "layerwise",
    steps: Annotated[int | None, typer.Option(help="Batches of 16. Default: 4000 on a CPU, 20000 on a GPU.")] = None,
    cut: options.Cut = None,
    seed: Annotated[int, typer.Option(help="Sets the first weights and the samples.")] = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train an encoder from images to latents on a generator's own samples. Run it again to resume."""
    from stylegan_fast import load_generator
    from stylegan_fast.inversion import encoder_training

    path = user_path(output or outdir / "encoder.safetensors")
    G = load_generator(network, device=device, precision=precision)
    encoder_training.train_encoder(G, path, kind=kind, cut=cut, steps=steps, seed=seed, overwrite=overwrite)
    print(json.dumps({"path": str(path)}) if as_json else path)
