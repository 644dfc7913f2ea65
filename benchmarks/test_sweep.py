"""A sweep of two metrics that can share their images, against the loop that a user would write. Times are a file's.

Every route reads the files and has the real statistics in its cache. Only ours also writes results and a report.
"""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import stylegan_fast as sf
from benchmarks.cases import Case, Route
from benchmarks.meters import DEVICE, GPU
from benchmarks.models import MODELS
from stylegan_fast.checkpoints.download import CACHE_VARIABLE
from tests.metrics.features import random_inception, tiny_dinov2
from tests.support import random_generator

MODEL, CHECKPOINTS, SAMPLES = ("StyleGAN 1024 px", 4, 2048) if GPU else ("Small StyleGAN 64 px", 4, 64)
METRICS = ("fid50k" if GPU else "fd_dinov2", "ls_w")  # Inception would take all of a CPU's time
TOLERANCE = 1e-2

pytestmark = pytest.mark.filterwarnings("ignore:stylegan-fast.(?! not using)")  # few samples, and random networks


class Run:
    def __init__(self, samples):
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        self.files = [self.folder / f"network-snapshot-{number:06d}.safetensors" for number in range(CHECKPOINTS)]
        for number, file in enumerate(self.files):
            sf.save_generator(random_generator(number, **MODELS[MODEL]), file)
        network = {"inception": random_inception()[1]} if GPU else {"dinov2": tiny_dinov2(), "input_size": 56}
        real = np.random.RandomState(0).randint(0, 256, (64, 64, 64, 3), np.uint8)
        self.options = {"data": real, "samples": samples, "classifiers": "pixels", **network}

    @functools.cached_property
    def truth(self):
        """The last checkpoint's distance, alone and in float32."""
        return sf.evaluate(sf.load_generator(self.files[-1], DEVICE, "float32"), METRICS[0], **self.options).value

    def route(self, run, **options):
        return Route(run, lambda value: abs(value / self.truth - 1), TOLERANCE, CHECKPOINTS, **options)

    def sweep(self):
        found = sf.sweep(self.files, METRICS, outdir=self.folder / "out", device=DEVICE, **self.options)
        assert not found.failed
        return found.rows[-1].results[METRICS[0]].value

    def ours(self):
        return self.route(self.sweep, prepare=lambda: shutil.rmtree(self.folder / "out", ignore_errors=True))

    def loop(self):
        """Our own generator and metrics, called for each checkpoint and metric in turn."""

        def run():
            for file in self.files:
                G = sf.load_generator(file, DEVICE)
                distance, _ = (sf.evaluate(G, metric, **self.options) for metric in METRICS)
            return distance.value

        return self.route(run)

    def again(self):
        """The sweep when nothing is new."""
        return self.route(self.sweep)


run_of = functools.lru_cache(maxsize=1)(Run)


@pytest.mark.parametrize("route", ["ours", "loop", "again"])
@pytest.mark.parametrize("factor", [1] if GPU else [1, 10])
def test_sweep(measure, factor, route, monkeypatch):
    run, name = run_of(factor * SAMPLES), MODEL if factor == 1 else f"{MODEL}, {factor} times the samples"
    monkeypatch.setenv(CACHE_VARIABLE, str(run.folder / "cache"))
    measure(Case("Sweep of two metrics", name), getattr(run, route)(), once=GPU or factor > 1)
