"""Perceptual path length, for one pair. The error is that of the mean, against the float64 textbook estimator."""

import copy
import functools

import pytest
import torch

import stylegan_fast as sf
from benchmarks.cases import Case, Route
from benchmarks.meters import DEVICE, GPU
from benchmarks.models import MODELS
from benchmarks.path_length_error import MEAN_BOUND, PAIR_BOUND
from stylegan_fast.strict import strict_float32
from tests.metrics.textbook import Textbook, pairs_of
from tests.perception.support import random_lpips
from tests.support import random_generator

# Ours is a whole `evaluate`, with its set-up and its drawing of latents. A baseline is one batch, with neither.
OUR_PAIRS, CHECKED_PAIRS, BASELINE_PAIRS = (1024, 512, 16) if GPU else (2, 2, 1)
TRUTH_BATCH = 4 if GPU else 1
BASELINE_TOLERANCE = 0.1  # float32's own rounding shows in a subtraction; TF32's would be hundreds of times this


class Subject:
    def __init__(self, model, metric):
        self.G, self.lpips = random_generator(**MODELS[model]).to(DEVICE), random_lpips().to(DEVICE)
        self.metric, self.plain = sf.metrics.METRICS[metric], Textbook(self.G, self.lpips)
        self.scale = 8 if self.G.img_resolution <= 64 else 1  # small images go in larger batches, on both routes
        self.exact = copy.deepcopy(self.plain).double()
        self.pairs = pairs_of(self.metric, self.G, range(self.scale * CHECKED_PAIRS))

    def ours(self):
        def error(result):
            batches = (self.pairs.rows(slice(at, at + TRUTH_BATCH)) for at in range(0, CHECKED_PAIRS, TRUTH_BATCH))
            truth = torch.cat([self.exact.of_pairs(batch, self.metric) for batch in batches])
            return abs(result.values[:CHECKED_PAIRS].mean() / truth.mean().item() - 1)

        run = functools.partial(sf.evaluate, self.G, self.metric, samples=self.scale * OUR_PAIRS, lpips=self.lpips)
        return Route(run, error, MEAN_BOUND if GPU else PAIR_BOUND, self.scale * OUR_PAIRS)

    def eager(self, model=None):
        model, protocol = self.plain if model is None else model, (self.metric.space, self.metric.crop)
        paths = [part[: self.scale * BASELINE_PAIRS].float().to(DEVICE) for part in self.pairs[:3]]
        noise = [torch.empty(1, 1, size, size, device=DEVICE) for _, size in self.plain.streams]  # as the original

        def run():
            torch.compiler.cudagraph_mark_step_begin()
            with strict_float32(DEVICE):
                return model(*paths, [map_.normal_() for map_ in noise], *protocol)

        def error(lengths):
            truth = self.exact(*(part[:TRUTH_BATCH].double() for part in paths), [m.double() for m in noise], *protocol)
            return abs(lengths[:TRUTH_BATCH].mean() / truth.mean() - 1).item()

        return Route(run, error, BASELINE_TOLERANCE, self.scale * BASELINE_PAIRS)

    def compiled(self):
        torch.compiler.reset()
        return self.eager(torch.compile(self.plain, mode="max-autotune", dynamic=False, fullgraph=True))


subject_of = functools.lru_cache(maxsize=1)(Subject)


def measure_path_length(measure, model, metric, route):
    way = getattr(subject_of(model, metric), route)()
    measure(Case("Path length", f"{model}, `{metric}`"), way)


@pytest.mark.headline
@pytest.mark.parametrize("route", ["ours", "eager", pytest.param("compiled", marks=pytest.mark.compiled)])
def test_path_length(measure, route):
    measure_path_length(measure, "StyleGAN 1024 px", "ppl_wend", route)


@pytest.mark.parametrize("route", ["ours", "eager"])
@pytest.mark.parametrize(("model", "metric"), [("StyleGAN 256 px", "ppl_zfull"), ("Small StyleGAN 64 px", "ppl2_wend")])
def test_other_path_lengths(measure, model, metric, route):
    measure_path_length(measure, model, metric, route)
