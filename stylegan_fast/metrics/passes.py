"""One pass of generated images, feeding every metric that can share it."""

import dataclasses
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch

from stylegan_fast.agreement import attempt
from stylegan_fast.metrics.bench import Bench
from stylegan_fast.metrics.metric import Failure, PassMetric, Result, Tally
from stylegan_fast.metrics.samples import Subject, choose_subject
from stylegan_fast.ranks import Ranks

Settings = Callable[[str], dict[str, Any]]


def measure_together(
    G: Any, metrics: Sequence[PassMetric], bench: Bench, settings: Settings, ranks: Ranks
) -> Iterator[Result | Failure]:
    passes: dict[Hashable, tuple[Subject, list[PassMetric]]] = {}
    for metric in metrics:
        subject = attempt(ranks, lambda _, metric: choose_subject(G, metric, bench), metric)
        if isinstance(subject, Exception):
            yield Failure(metric.name, subject)
            continue
        labels = metric.labels if subject.c_dim or isinstance(metric.labels, int) else None
        passes.setdefault((metric.seed, metric.noise_mode, labels), (subject, []))[1].append(metric)
    for subject, sharing in passes.values():
        yield from _Pass(subject, sharing, bench, settings).run(ranks)


class _Pass:
    """Goes in stages, each of which ends where some metric has its samples, and is divided among the ranks.

    An error waits in place of its tally until the metric's stage ends, so that the ranks stay in step.
    """

    def __init__(self, subject: Subject, metrics: list[PassMetric], bench: Bench, settings: Settings) -> None:
        self.subject, self.metrics, self.bench, self.settings = subject, metrics, bench, settings
        self.started = time.perf_counter()
        self.tallies: dict[Hashable, Tally | Exception] = {}
        for metric in metrics:
            if self._key(metric) not in self.tallies:
                try:
                    settings(metric.name)
                    self.tallies[self._key(metric)] = metric.start(bench, subject)
                except Exception as error:
                    self.tallies[self._key(metric)] = error

    def run(self, ranks: Ranks) -> Iterator[Result | Failure]:
        done = 0
        for count in sorted(set(map(self.subject.count, self.metrics))):
            start, stop = (done + (count - done) * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
            ending = [metric for metric in self.metrics if self.subject.count(metric) == count]
            try:
                self._feed(range(start, stop), ", ".join(metric.name for metric in ending))
            except Exception as error:
                self.tallies |= dict.fromkeys(self._alive(), error)
            for metric in ending:
                outcome = attempt(ranks, self._finish, metric)
                yield Failure(metric.name, outcome) if isinstance(outcome, Exception) else outcome
            for key in set(map(self._key, ending)):
                del self.tallies[key]
            done = count

    def _key(self, metric: PassMetric) -> Hashable:
        return metric.tally_key, metric.samples

    def _alive(self) -> dict[Hashable, Tally]:
        return {key: tally for key, tally in self.tallies.items() if not isinstance(tally, Exception)}

    @torch.no_grad()
    def _feed(self, numbers: range, description: str) -> None:
        if not (tallies := self._alive().values()) or not numbers:
            return
        size = self.subject.batch_size(self.bench, max(tally.activation for tally in tallies))
        floats = any(tally.wants_floats for tally in tallies)
        with self.bench.progress(description) as progress, torch.autocast(self.bench.device.type, enabled=False):
            progress(0, len(numbers))
            for samples in self.subject.samples(self.metrics[0], numbers, size, floats):
                for key, tally in self._alive().items():
                    try:
                        tally.add(samples)
                    except Exception as error:
                        self.tallies[key] = error
                if not self._alive():
                    return
                progress(samples.first + len(samples.pixels) - numbers.start, len(numbers))

    def _finish(self, ranks: Ranks, metric: PassMetric) -> Result:
        if isinstance(tally := self.tallies[self._key(metric)], Exception):
            raise tally
        result = tally.finish(metric, ranks)
        settings = self.settings(metric.name) | self.subject.settings | {"samples": self.subject.count(metric)}
        return dataclasses.replace(
            result, settings=settings | result.settings, seconds=time.perf_counter() - self.started
        )
