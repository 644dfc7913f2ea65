"""The config.json that genforce's training writes beside its checkpoints, with the options that no tensor shows."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stylegan_fast.errors import CheckpointError

_VALID: dict[str, Callable[[Any], bool]] = {
    "final_tanh": lambda value: value in (True, False),
    "fused_scale": lambda value: value in (True, False, "auto"),
    "use_wscale": lambda value: value in (True, False),
    "mapping_lr_mul": lambda value: isinstance(value, int | float) and 0 < value < 1e30,
    "label_size": lambda value: isinstance(value, int) and value >= 0,
    "minibatch_std_group_size": lambda value: isinstance(value, int) and value >= 0,
}


def config_beside(checkpoint: str | Path) -> Path:
    """Of a link such as best.pth, beside the file itself; or beside the link, as in Hugging Face's cache."""
    own = Path(os.path.realpath(checkpoint)).with_name("config.json")
    return own if own.is_file() else Path(checkpoint).parent / own.name


def read_options(
    path: Path,
    network: str,
    gan_type: str,
    resolution: int,
    names: tuple[str, ...],
    shown: dict[str, Any],
    is_from_run: bool,
) -> dict[str, Any] | None:
    """Those of the constructor's arguments `names` that the file gives; None if it does not describe this model.

    `shown` holds the generator's arguments that its tensors show. A later run in the same folder replaces the file.
    """
    if not path.is_file():
        return None
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        if not is_from_run:  # then the file is probably some other tool's
            return None
        raise CheckpointError(f"its run's options in {path} cannot be read ({error!s:.200})") from None
    try:
        model = config["modules"][network]["model"]
        if (model["gan_type"], model["resolution"]) != (gan_type, resolution):
            return None
        generator = config["modules"]["generator"]["model"]
        if any(name in generator and generator[name] != value for name, value in shown.items()):
            return None
    except (KeyError, TypeError):
        return None
    options = {name: model[name] for name in names if name in model}
    for name, value in options.items():
        if not _VALID[name](value):
            raise CheckpointError(f"{path} gives the {network}'s {name} as {value!r:.80}, which genforce does not take")
    if options.pop("final_tanh", False):
        raise CheckpointError(
            f"{path} says that it was trained with final_tanh=True, which only a live model can have; "
            "load it into genforce's generator and pass that to accelerate"
        )
    return options
