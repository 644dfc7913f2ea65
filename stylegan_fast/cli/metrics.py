"""`stylegan-fast metrics`"""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from stylegan_fast.cli import options
from stylegan_fast.errors import InputError
from stylegan_fast.files import refuse_existing, user_path

NAMES = "ppl_zfull, ppl_wfull, ppl_zend, ppl_wend (each also with _ada at the end) or ppl2_wend; several with commas."


def metrics(
    network: options.Network = "demo",
    names: Annotated[list[str] | None, typer.Option("--metrics", help=NAMES, show_default="ppl_wend")] = None,
    samples: Annotated[int | None, typer.Option(help="Pairs to measure. Default: the metric's own number.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the latents and the noise.")] = 0,
    label: options.Label = None,
    noise_mode: options.NoiseMode = "random",
    histogram: Annotated[Path | None, typer.Option(help="A .png file to draw the pairs' lengths in.")] = None,
    vgg: Annotated[Path | None, typer.Option(help="A local file of VGG16's weights, instead of a download.")] = None,
    batch_size: options.BatchSize = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Measure a network's perceptual path length, with its standard error. Under torchrun, ranks share the work."""
    from stylegan_fast import LPIPS, evaluate, load_generator
    from stylegan_fast.metrics import find_metric
    from stylegan_fast.progress import rank_progress_bar
    from stylegan_fast.ranks import torchrun_ranks

    # A typing mistake should not wait for a download, nor a taken file name for the measurement.
    wanted = re.findall(r"[^,;\s]+", " ".join(names or ["ppl_wend"])) or [""]
    settings = {"samples": samples, "seed": seed, "labels": label, "noise_mode": noise_mode}
    chosen = dict.fromkeys(find_metric(name, **settings) for name in wanted)
    if histogram is not None:
        histogram = user_path(histogram)
        if histogram.suffix.lower() != ".png":
            raise InputError(f"{histogram} should end in .png")
        if not overwrite:
            refuse_existing(histogram)

    results = []
    with torchrun_ranks() as ranks:
        G = load_generator(network, device=device, precision=precision)
        lpips = None if vgg is None else LPIPS(vgg_path=vgg, precision=precision).to(G.device)
        for metric in chosen:
            with rank_progress_bar(metric.name, ranks.rank, ranks.size) as progress:
                result = evaluate(G, metric, batch_size=batch_size, ranks=ranks, progress=progress, lpips=lpips)
            results.append(result)
            if ranks.rank == 0:  # at once, so that a later metric's failure does not lose it
                line = f"{result} ({result.settings['samples']} pairs in {result.seconds:.1f} s)"
                print(line, file=sys.stderr if as_json else sys.stdout, flush=True)
    if ranks.rank:
        return
    if as_json:
        found = {result.metric: result.to_dict() for result in results}
        print(json.dumps({"network": network, "device": str(G.device), "ranks": ranks.size, "results": found}))
    if histogram is not None:
        from stylegan_fast.figures import save_figure
        from stylegan_fast.metrics.histogram import histogram as draw

        save_figure(draw(results), histogram, overwrite=overwrite)
