"""A whole sweep: what is left to do, which rank does it, and what is written at the end."""

import contextlib
import json
import os
import secrets
import tempfile
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

from stylegan_fast.agreement import on_all
from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.errors import InputError, require_choice
from stylegan_fast.files import refuse_inside, user_path
from stylegan_fast.fingerprints import json_fingerprint
from stylegan_fast.metrics import Evaluator
from stylegan_fast.metrics.bench import ProgressBars
from stylegan_fast.metrics.evaluation import AnyMetric
from stylegan_fast.models.executor import Executor
from stylegan_fast.perception.functions import ONE_OFF
from stylegan_fast.pictures import marked_png
from stylegan_fast.ranks import Ranks
from stylegan_fast.sweeping.finding import Entry, find_checkpoints
from stylegan_fast.sweeping.folder import CSV, CURVES, REPORT, RESULTS, Folder
from stylegan_fast.sweeping.loading import Loader
from stylegan_fast.sweeping.table import Row, Sweep
from stylegan_fast.sweeping.worker import OnResult, Visit, Worker

SPREADS = ("auto", "checkpoints", "samples")


def sweep(
    checkpoints: Source | Iterable[Source],
    metrics: str | AnyMetric | Iterable[str | AnyMetric] = "ppl_wend",
    *,
    outdir: str | os.PathLike[str] | None = None,
    device: torch.device | str | None = None,
    precision: str = "auto",
    resolution: int | None = None,
    ranks: Ranks | None = None,
    spread: str = "auto",
    overwrite: bool = False,
    progress: ProgressBars | None = None,
    on_result: OnResult | None = None,
    **options: Any,
) -> Sweep:
    """Every metric of every checkpoint, all on the same latents and noise. A failure is recorded, and the rest go on.

    Args:
        checkpoints: files, folders, globs, URLs, or names such as "demo".
        metrics: as `Evaluator` takes them.
        outdir: for the results, table, curves and report. What it already holds is not measured again. Without it
            nothing is kept.
        resolution: the image size, for files that do not store it.
        ranks: from `torchrun_ranks`, to share the work. Every rank must make this call, and gets the result.
        spread: give each rank whole "checkpoints", or a share of each one's "samples". "auto" deals out checkpoints
            while there is one for every rank, and shares the rest.
        overwrite: replace a table, curves or report that no sweep made.
        progress: takes a stage's description and gives a context, as `progress_bar` does.
        on_result: called with a checkpoint's name and each new result, once that is stored.
        options: the keywords of `Evaluator`, such as `data`, `samples`, `seed` and `batch_size`.
    """
    ranks, stage = ranks or Ranks(), [""]
    require_choice("spread", spread, SPREADS)
    if outdir is None and ranks.size > 1:
        raise InputError("ranks that share a sweep need an outdir")
    if outdir is not None:
        data = options.get("data")
        refuse_inside(user_path(outdir) / CURVES, data if isinstance(data, list | tuple) else [data])
    loader = Loader(Executor(precision).precision, resolution)
    bars = progress and (lambda description: progress(f"{stage[0]}{description}"))
    evaluator = Evaluator(metrics, device=device, precision=precision, progress=bars, **options)
    # Only the first rank looks: a run that is still training may show each another set of files.
    entries = [Entry(*entry) for entry in _from_first(ranks, lambda: find_checkpoints(checkpoints))]
    this_call = ranks.from_first(secrets.token_hex(8))
    hashes = on_all(ranks, lambda _: _hash_settings(evaluator, this_call))
    if any(theirs != hashes for theirs in ranks.exchange(hashes)):
        raise InputError("the ranks differ in their metrics, networks, real images or kinds of device")

    with tempfile.TemporaryDirectory() if outdir is None else contextlib.nullcontext(outdir) as place:
        path = user_path(place)
        on_all(ranks, lambda _: None if ranks.rank else Folder(path, overwrite))
        if not all(ranks.exchange((path / RESULTS).exists())):
            raise InputError(f"{path} must be on a file system that all the ranks share")
        folder = on_all(ranks, lambda _: Folder(path))
        worker = Worker(evaluator, hashes, loader, folder, on_result or (lambda name, result: None))
        left = [Entry(*it) for it in _from_first(ranks, lambda: [it for it in entries if not worker.is_finished(it)])]

        places = {entry.name: place for place, entry in enumerate(entries, 1)}

        def announce(entry: Entry) -> None:
            stage[0] = f"checkpoint {places[entry.name]} of {len(entries)}, "

        dealt = {"auto": len(left) - len(left) % ranks.size, "checkpoints": len(left), "samples": 0}[spread]
        worker.run(left[ranks.rank : dealt : ranks.size], Ranks(), announce)
        worker.run(left[dealt:], ranks, announce)
        visits = {name: Visit(*visit) for own in ranks.exchange(worker.visits) for name, visit in own.items()}
        found = _collect(entries, visits, hashes, folder)
        if outdir is not None:
            _from_first(ranks, lambda: _publish(found, folder))
        return found


def _hash_settings(evaluator: Evaluator, this_call: str) -> dict[str, str]:
    """This loads the metrics' networks, so that a missing one is a single error and not every checkpoint's."""
    precision = evaluator.bench.precision
    if precision == "auto":
        precision = "float16" if evaluator.bench.device.type == "cuda" else "float32"
    hashes = {}
    for name in evaluator.metrics:
        settings, one_offs = ONE_OFF.subn(this_call, json.dumps(evaluator.settings(name)))  # the same on every rank
        if one_offs:
            message = f"a function of {name} refers to something that cannot be hashed, so no stored result is reused"
            warnings.warn(f"stylegan-fast: {message}", stacklevel=2)
        hashes[name] = json_fingerprint([name, json.loads(settings), precision])
    return hashes


def _collect(entries: list[Entry], visits: dict[str, Visit], hashes: dict[str, str], folder: Folder) -> Sweep:
    folder.store.refresh()
    rows, skipped = [], {name: visit.skipped for name, visit in visits.items() if visit.skipped}
    for entry in (entry for entry in entries if entry.name not in skipped):
        weights, errors, *_ = visits[entry.name]
        results = {name: folder.store.results[weights, hashes[name]] for name in hashes if name not in errors}
        rows.append(Row(entry, weights, results, errors))
    if not rows:
        raise InputError(f"no generator was found; {': '.join(next(iter(skipped.items())))}")
    return Sweep(list(hashes), rows, skipped, sum(visit.measured for visit in visits.values()))


def _publish(found: Sweep, folder: Folder) -> None:
    from stylegan_fast.sweeping.curves import draw_curves
    from stylegan_fast.sweeping.report import render_report

    folder.write(CSV, found.to_csv().encode("utf-8-sig", "replace"))  # without the mark, Excel garbles accents
    folder.write(CURVES, curves := marked_png(draw_curves(found)))
    folder.write(REPORT, render_report(found, curves, folder).encode(errors="replace"))


def _from_first(ranks: Ranks, work: Callable[[], Any]) -> Any:
    """What `work()` gives on the first rank, as JSON's types."""
    return ranks.from_first(on_all(ranks, lambda _: None if ranks.rank else work()))
