"""`stylegan-fast convert`: any supported checkpoint to our own format."""

import json
from typing import Annotated

import typer

from stylegan_fast.cli.info import NetworkOrArgument, Resolution
from stylegan_fast.cli.options import Json, Overwrite
from stylegan_fast.errors import InputError
from stylegan_fast.files import check_outdir, user_path

_OTHER_FORMATS = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".model", ".onnx", ".h5", ".npy", ".npz", ".tar")


def convert(
    files: Annotated[
        list[str], typer.Argument(metavar="SOURCE OUTPUT", help="A path, URL or name, then the .safetensors to write.")
    ],
    network: NetworkOrArgument = None,
    resolution: Resolution = None,
    discriminator: Annotated[bool, typer.Option(help="Keep the discriminator, if there is one.")] = True,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a checkpoint's generator and discriminator as a safetensors file."""
    given = files if network is None else [network, *files]
    if len(given) != 2:
        raise InputError("give one source and one output, as in: stylegan-fast convert network.pkl network.safetensors")
    source, output = given[0], user_path(given[1])
    if output.resolve() == user_path(source).resolve():
        raise InputError(f"{output} is the source, and converting keeps only its networks; choose another name")
    if output.is_dir() or given[1].endswith("/"):
        raise InputError(f"{given[1]} is a folder; give the file's name, such as {output / 'network.safetensors'}")
    if output.suffix.lower() in _OTHER_FORMATS:  # another format is wanted, or the two arguments are swapped
        raise InputError(f"{output} names another format; the output comes second, and is always a .safetensors file")
    check_outdir(output.parent, [output.name], overwrite)  # before a long download

    from stylegan_fast import checkpoints

    networks = checkpoints.convert(
        source, output, resolution=resolution, discriminator=discriminator, overwrite=overwrite
    )
    written = {name: net for name, net in zip(("generator", "discriminator"), networks, strict=True) if net is not None}
    size, pixels = output.stat().st_size, next(iter(written.values())).img_resolution
    result = {"path": str(output), "bytes": size, "resolution": pixels, "networks": list(written)}
    print(json.dumps(result) if as_json else f"Wrote {output} ({' and '.join(written)}, {pixels} px, {size:,} bytes)")
