"""`stylegan-fast info`: what a checkpoint holds."""

import json
from typing import Annotated, Any

import typer

from stylegan_fast.cli.options import Json
from stylegan_fast.errors import InputError

NetworkOrArgument = Annotated[str | None, typer.Option("--network", help="SOURCE, as the other commands spell it.")]
Resolution = Annotated[int | None, typer.Option(help="The image size, for a format that does not store it.")]


def info(
    source: Annotated[str | None, typer.Argument(help="A checkpoint's path or URL, or a name such as demo.")] = None,
    network: NetworkOrArgument = None,
    resolution: Resolution = None,
    as_json: Json = False,
) -> None:
    """Describe a checkpoint, or say why it cannot be loaded."""
    given = [name for name in (source, network) if name is not None] or ["demo"]
    if len(given) > 1:
        raise InputError("give the checkpoint once: as an argument or with --network")

    from stylegan_fast.checkpoints import describe

    found = describe(given[0], resolution=resolution)
    if as_json:
        print(json.dumps(found))
        return
    for label, value in _rows(found).items():
        if value:  # some come from the file, which must not drive the terminal
            print(f"{label:<15}{''.join(c if c.isprintable() else ' ' for c in value)}")


def _rows(found: dict[str, Any]) -> dict[str, str]:
    return {
        "File": f"{found['path']} ({found['bytes']:,} bytes, {found['container']})",
        "Format": found["format"],
        **(_generator_rows(found) if "config" in found else {"Generator": "none"}),
        "Discriminator": _discriminator(found["discriminator"]),
        "Credit": found["credit"],
    }


def _discriminator(found: dict[str, Any] | None) -> str:
    if found is None or "problem" in found:
        return f"does not load: {found['problem']}" if found else "none"
    labels = f", {found['c_dim']} labels" if found["c_dim"] else ""
    return f"{found['resolution']} px{labels}, {found['parameters']:,} parameters"


def _generator_rows(found: dict[str, Any]) -> dict[str, str]:
    config = found["config"]
    noise = "stored" if found["stores_noise"] else "not stored; drawn from a fixed seed"
    mean_w = "stored" if found["stores_w_avg"] else "not stored; estimated" if config["mapping_widths"] else "zero"
    return {
        "Network": found["part"],
        "Images": f"{found['resolution']} px, {found['channels']} channels, level of detail {config['lod']:g}",
        "Latents": f"z {found['z_dim']}, w {found['num_ws']} x {found['w_dim']}",
        "Labels": str(found["c_dim"] or "none"),
        "Mapping": f"{len(config['mapping_widths'])} layers",
        "Widths": ", ".join(map(str, config["widths"])),
        "Parameters": f"{found['parameters']:,}",
        "Noise maps": noise if config["noise"] else "none",
        "Mean w": mean_w,
    }
