"""Metrics by name."""

import dataclasses
import time
from typing import Any

from stylegan_fast.batching import require_positive
from stylegan_fast.errors import InputError
from stylegan_fast.metrics import path_length
from stylegan_fast.metrics.metric import Job, Metric, Result
from stylegan_fast.progress import Progress
from stylegan_fast.ranks import Ranks

METRICS: dict[str, Metric] = {metric.name: metric for metric in path_length.PRESETS}


def find_metric(metric: str | Metric, **settings: Any) -> Metric:
    """The metric of that name, with those of `settings` that are not None in place of its own."""
    found: Any = METRICS.get(metric.strip().lower().replace("-", "_")) if isinstance(metric, str) else metric
    if not dataclasses.is_dataclass(found) or isinstance(found, type):
        raise InputError(f"{metric!r:.60} is not a metric; choose one of {', '.join(METRICS)}")
    changed: Any = dataclasses.replace(found, **{name: value for name, value in settings.items() if value is not None})
    return changed


def evaluate(
    G: Any,
    metric: str | Metric,
    *,
    batch_size: int | None = None,
    ranks: Ranks | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """One metric of one generator. It depends on the seed, but not on the batch size, the ranks or PyTorch's seed.

    Args:
        G: one of our generators, or any other in PyTorch.
        metric: a name in `METRICS`, or a metric such as `PathLength(...)`.
        batch_size: by default, chosen from the model and the device.
        ranks: from `torchrun_ranks`, to share the work; every rank must then make this call. Without it nothing is
            exchanged, even inside a distributed job.
        progress: called with this rank's (done, total).
        options: changes to the metric's settings, such as `samples` and `seed`, and the arguments of its `measure`.
    """
    started, preset = time.perf_counter(), find_metric(metric)
    chosen = find_metric(preset, **{name: options.pop(name) for name in vars(preset) if name in options})
    if batch_size is not None:
        require_positive("the batch size", batch_size)
    job = Job(batch_size, ranks or Ranks(), progress or Job().progress)
    return dataclasses.replace(chosen.measure(G, job, **options), seconds=time.perf_counter() - started)
