"""A metric that costs nothing, and runs of tiny checkpoints."""

import dataclasses
import json

import torch

import stylegan_fast as sf
from stylegan_fast.metrics import PassMetric, Result, Tally
from tests.support import tiny_generator


class _Means(Tally):
    def __init__(self, metric):
        self.metric, self.means = metric, torch.zeros(metric.samples, dtype=torch.float64)

    def add(self, samples):
        self.means[samples.first : samples.first + len(samples.pixels)] = samples.pixels.double().mean((1, 2, 3))

    def finish(self, metric, ranks):
        means = ranks.add_up(self.means)
        return Result(metric.name, means.mean().item(), means.std().item() / len(means) ** 0.5, {})


@dataclasses.dataclass(frozen=True)
class Brightness(PassMetric):
    name: str = "brightness"
    samples: int = 6
    least_size: int = 0  # it refuses smaller images

    def start(self, bench, subject):
        if subject.shape[1] < self.least_size:
            raise sf.InputError("the images are too small")
        return _Means(self)


METRICS = [Brightness(), Brightness("more", 10)]


def snapshot(folder, number):
    return folder / f"network-snapshot-{number:06d}.safetensors"


def write_run(folder, count=3):
    for number in range(count):
        sf.save_generator(tiny_generator(number), snapshot(folder, number))
    return folder


def values(sweep):
    return {(row.name, metric): result.value for row in sweep.rows for metric, result in row.results.items()}


def records(outdir):
    return [json.loads(line) for line in (outdir / "results.jsonl").read_text().splitlines()]
