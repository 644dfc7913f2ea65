"""Metrics by name, and measuring generators with them."""

import contextlib
import dataclasses
import inspect
import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stylegan_fast.agreement import attempt
from stylegan_fast.batching import one_or_several
from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import InputError
from stylegan_fast.files import user_path
from stylegan_fast.metrics import fid, path_length, separability
from stylegan_fast.metrics.bench import Bench, ProgressBars
from stylegan_fast.metrics.conventions import described_options
from stylegan_fast.metrics.metric import Failure, Job, Metric, PassMetric, Result, own_settings
from stylegan_fast.metrics.passes import measure_together
from stylegan_fast.metrics.segmentation import SegmentationDistance
from stylegan_fast.metrics.statistics import file_name
from stylegan_fast.progress import Progress
from stylegan_fast.ranks import Ranks

AnyMetric = Metric | PassMetric

_PRESETS: list[AnyMetric] = [
    *path_length.PRESETS,
    *fid.PRESETS,
    *separability.PRESETS,
    SegmentationDistance(),
]
METRICS: dict[str, AnyMetric] = {metric.name: metric for metric in _PRESETS}


def find_metric(metric: str | AnyMetric, **settings: Any) -> AnyMetric:
    """The metric of that name, with those of `settings` that are not None in place of its own."""
    found: Any = METRICS.get(metric.strip().lower().replace("-", "_")) if isinstance(metric, str) else metric
    if not dataclasses.is_dataclass(found) or isinstance(found, type):
        raise InputError(f"{metric!r:.60} is not a metric; choose one of {', '.join(METRICS)}")
    changed: Any = dataclasses.replace(found, **{name: value for name, value in settings.items() if value is not None})
    return changed


class Evaluator:
    """Measures any number of generators. Networks and real statistics are loaded once, when first needed.

    Args:
        metrics: names in `METRICS` (one string may hold several, with commas), or metrics such as `PathLength(...)`.
        data: the real images, as `open_images` takes them.
        device: where the metrics' networks run. It should be the generators' own.
        precision: that of the metrics' networks that have a choice. LPIPS follows the generator's.
        batch_size: by default, chosen from the networks and the device.
        progress: takes a stage's description and gives a context, as `progress_bar` does.
        options: settings, which change every metric that has them, and the metrics' own keywords. None is unset.
            `skip_unreadable` leaves out the real images that cannot be read.
    """

    def __init__(
        self,
        metrics: str | AnyMetric | Iterable[str | AnyMetric],
        data: Any = None,
        *,
        device: torch.device | str | None = None,
        precision: str = "auto",
        batch_size: int | None = None,
        progress: ProgressBars | None = None,
        **options: Any,
    ) -> None:
        given = one_or_several(metrics)
        split = (re.findall(r"[^,;\s]+", item) or [""] if isinstance(item, str) else [item] for item in given or [""])
        presets = [find_metric(item) for item in itertools.chain.from_iterable(split)]
        options = {name: value for name, value in options.items() if value is not None}
        known = {name for metric in (*presets, *METRICS.values()) for name in (*vars(metric), *_keywords(metric))}
        if unknown := options.keys() - known - {"skip_unreadable"}:
            raise InputError(f"no metric has a setting or option called {min(unknown)!r}")
        self.metrics: dict[str, AnyMetric] = {}
        for preset in presets:
            metric = find_metric(preset, **{name: options.get(name) for name in vars(preset)})
            if self.metrics.setdefault(metric.name, metric) != metric:
                raise InputError(f"two different metrics are called {metric.name}; give each its own name=")
        self.bench = Bench(data, resolve_device(device), precision, batch_size, progress, options)

    def settings(self, name: str) -> dict[str, Any]:
        """All that decides a metric's value but the generator, as JSON. A result's settings include these.

        It loads the metric's network and fingerprints the real set, and raises if either cannot be used.
        """
        metric = self.metrics[name]
        found = self._own_settings(metric)
        if "synthesis_options" in _keywords(metric) and (options := self.bench.options.get("synthesis_options")):
            return found | described_options(options)
        return found

    def measure(
        self, G: Any, only: Iterable[str] | None = None, ranks: Ranks | None = None
    ) -> Iterator[Result | Failure]:
        """Yields an outcome for each metric as it ends. One metric's failure does not stop the others.

        Args:
            G: one of our generators, any other in PyTorch, or an `ImageSet` that stands for one's images.
            only: the names of the metrics to measure; by default, all.
            ranks: to share the work. Every rank must make the same call, and gets the same results and failures.
                The loss of a rank raises `ConnectionError`.
        """
        ranks, chosen = ranks or Ranks(), [self.metrics[name] for name in (self.metrics if only is None else only)]
        self.bench.refuse_overlap(G)
        if together := [metric for metric in chosen if isinstance(metric, PassMetric)]:
            yield from measure_together(G, together, self.bench, self.settings, ranks)
        for metric in chosen:
            if not isinstance(metric, PassMetric):
                outcome = attempt(ranks, self._measure_alone, metric, G)
                yield Failure(metric.name, outcome) if isinstance(outcome, Exception) else outcome

    def save_statistics(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Writes the real statistics used so far, for `statistics=`. A file's name is a hash of what decides it."""
        files = {user_path(folder) / file_name(found.settings): found for found in self.bench.statistics.values()}
        for path, found in files.items():
            found.save(path, overwrite=True)
        return list(files)

    def _own_settings(self, metric: AnyMetric) -> dict[str, Any]:
        if isinstance(metric, PassMetric):
            found = self.bench.once(("settings", metric.name), lambda: metric.settings(self.bench))
            # Even a metric that compares with nothing depends on the real set if it borrows that one's labels.
            if metric.labels == "data" and self.bench.labelled:
                found = found | {"data": self.bench.fingerprint}
            return found | self.bench.skipped if "data" in found else found
        return metric.settings(self.bench) if isinstance(metric, path_length.PathLength) else own_settings(metric)

    def _measure_alone(self, ranks: Ranks, metric: Metric, G: Any) -> Result:
        started, bench = time.perf_counter(), self.bench
        options = {name: bench.options[name] for name in _keywords(metric) if name in bench.options}
        with bench.progress(metric.name) as progress:
            result = metric.measure(G, Job(bench.batch_size, ranks, progress), **options)
        return dataclasses.replace(result, seconds=time.perf_counter() - started)


def _keywords(metric: AnyMetric) -> list[str]:
    if isinstance(metric, PassMetric):
        return [*metric.options, "z_dim", "synthesis_options"]
    return list(inspect.signature(metric.measure).parameters)[2:]


def evaluate(
    G: Any,
    metric: str | AnyMetric,
    *,
    batch_size: int | None = None,
    ranks: Ranks | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """One metric of one generator. It depends on the seed, but not on the batch size, the ranks or PyTorch's seed.

    Args:
        G: one of our generators, any other in PyTorch, or an `ImageSet` that stands for one's images.
        metric: a name in `METRICS`, or a metric such as `PathLength(...)`.
        batch_size: by default, chosen from the model and the device.
        ranks: from `torchrun_ranks`, to share the work; every rank must then make this call. Without it nothing is
            exchanged, even inside a distributed job.
        progress: called with this rank's (done, total): for the real images, if need be, and then for the samples.
        options: changes to the metric's settings, such as `samples` and `seed`, and the keywords of `Evaluator`, such
            as `data`.
    """
    if isinstance(G, nn.Module):
        options.setdefault("device", next((parameter.device for parameter in G.parameters()), None))
    evaluator = Evaluator(
        [find_metric(metric)], batch_size=batch_size, progress=lambda _: contextlib.nullcontext(progress), **options
    )
    (outcome,) = evaluator.measure(G, ranks=ranks)
    if isinstance(outcome, Failure):
        raise outcome.error
    return outcome
