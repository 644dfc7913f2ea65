"""The options that `metrics` and `sweep` share. Each but `--metrics` and `--class` is a keyword of `Evaluator`."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from stylegan_fast.cli import options
from stylegan_fast.errors import InputError

NAMES = (
    "fid50k, fid50k_full, fd_dinov2, ls_z, ls_w, fsd, ppl_zfull, ppl_wfull, ppl_zend, ppl_wend (those four also with "
    "_ada at the end) or ppl2_wend; several with commas. Default: fid50k if there are real images, else ppl_wend."
)


def _shared(
    metrics: Annotated[list[str] | None, typer.Option(help=NAMES)] = None,
    samples: Annotated[int | None, typer.Option(help="Images or pairs to measure. Default: the metric's own.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the latents and the noise.")] = 0,
    label: options.Label = None,
    labels: Annotated[str | None, typer.Option(help="A conditional network's classes: data, uniform or zero.")] = None,
    noise_mode: options.NoiseMode = "random",
    batch_size: options.BatchSize = None,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    data: Annotated[
        list[Path] | None, typer.Option(help="A folder, zip, NumPy file or LMDB of real images; may repeat.")
    ] = None,
    statistics: Annotated[
        list[Path] | None, typer.Option(help="Saved statistics, or their folder, in place of --data.")
    ] = None,
    real_samples: Annotated[
        str | None, typer.Option(help="Use at most this many real images, or all. Default: the metric's own.")
    ] = None,
    mirror: Annotated[
        bool | None, typer.Option("--mirror", help="Flip half of the real images, as training did.")
    ] = None,
    inception: Annotated[
        Path | None, typer.Option(help="A local file of FID's Inception, instead of a download.")
    ] = None,
    dinov2: Annotated[str | None, typer.Option(help="DINOv2's name or folder. Default: facebook/dinov2-large.")] = None,
    input_size: Annotated[
        int | None, typer.Option(help="DINOv2's input, in pixels: a multiple of 14. Default: 224.")
    ] = None,
    feature_precision: Annotated[
        str | None, typer.Option(help="Inception's and DINOv2's: float32 (default), float16.")
    ] = None,
    segmenter: Annotated[
        str | None, typer.Option(help="fsd's: a transformers model's name or folder. Default: UPerNet.")
    ] = None,
    classifiers: Annotated[
        list[str] | None,
        typer.Option(help="Separability's: celebahq (default), pixels, their attributes, files or folders."),
    ] = None,
    vgg: Annotated[Path | None, typer.Option(help="A local file of VGG16's weights, instead of a download.")] = None,
) -> None:
    """Only the signature is used."""


def with_metric_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these options, in place of its keyword `evaluation`. It calls `Evaluator(**evaluation)`."""
    shared = inspect.signature(_shared).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        evaluation = {name: arguments.pop(name) for name in shared}
        evaluation = {name: None if value == [] else value for name, value in evaluation.items()}
        if (label := evaluation.pop("label")) is not None:
            if evaluation["labels"] is not None:
                raise InputError("pass --class or --labels, not both")
            evaluation["labels"] = label
        if (count := evaluation["real_samples"]) is not None:
            evaluation["real_samples"] = count.strip().lower()
            with contextlib.suppress(ValueError):  # the metric refuses any word but "all"
                evaluation["real_samples"] = int(count)
        if evaluation["metrics"] is None:
            evaluation["metrics"] = ["fid50k" if evaluation["data"] or evaluation["statistics"] else "ppl_wend"]
        command(**arguments, evaluation=evaluation)

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "evaluation"]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
