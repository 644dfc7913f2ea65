"""FID. Both networks have random weights, which cost what trained ones do."""

import copy
import functools
import warnings

import numpy as np
import pytest
import torch

from benchmarks.cases import BASELINE_TOLERANCE, TOLERANCE, Case, Route
from benchmarks.meters import DEVICE, GPU, STORAGE
from benchmarks.models import MODELS
from benchmarks.plain import PlainGenerator, plain_uint8
from stylegan_fast.metrics import Evaluator, FrechetDistance, Result, frechet_distance
from stylegan_fast.metrics.fid import FeatureTally
from stylegan_fast.metrics.pairs import seeded_pairs
from tests.metrics.features import random_inception
from tests.metrics.test_frechet import from_rows
from tests.support import random_generator, relative_error

OUR_IMAGES, BASELINE_IMAGES, CHECKED_IMAGES = (2048, 32, 4) if GPU else (16, 4, 2)
FEATURES = 2048 if GPU else 512


class MeanFeatures(FrechetDistance):
    """All that FID does for each image. The real statistics are cached, and the distance has a row of its own."""

    def settings(self, bench):
        return {}

    def start(self, bench, subject):
        tally = FeatureTally(self.extractor(bench), self.feature_precision == "float16", None)
        tally.finish = lambda metric, ranks: Result(self.name, 0.0, None, {}, values=tally.moments.mean.cpu())
        return tally


class Subject:
    def __init__(self, model):
        self.G, (network, self.path) = random_generator(**MODELS[model]).to(DEVICE), random_inception()
        self.plain, self.network = PlainGenerator(self.G), copy.deepcopy(network).to(DEVICE)
        self.exact = copy.deepcopy(self.network).double()
        self.exact.feature_extractor_internal_dtype = torch.float64

    def truth(self, pixels):
        return self.exact(pixels.permute(0, 3, 1, 2))[0]

    def ours(self, **settings):
        metrics = [MeanFeatures("timed", OUR_IMAGES), MeanFeatures("checked", CHECKED_IMAGES)]
        evaluator = Evaluator(metrics, device=DEVICE, inception=self.path, **settings)

        def run(name="timed"):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*published figures")
                (result,) = evaluator.measure(self.G, [name])
            return result.values[None]

        def error(_):
            (drawn,) = seeded_pairs(0, range(CHECKED_IMAGES), self.G.z_dim, 0)
            pixels = self.G(drawn.start, noise_seeds=drawn.noise_seeds, force_fp32=True, uint8=True)
            return relative_error(run("checked"), self.truth(pixels).mean(0, keepdim=True))

        return Route(run, error, BASELINE_TOLERANCE if settings else TOLERANCE, OUR_IMAGES)

    def float16(self):
        return self.ours(feature_precision="float16")

    def eager(self, plain=None, network=None):
        """torch-fidelity's network after the plain generator, with features kept on the host, as it keeps them."""
        plain, network = (self.plain, self.network) if plain is None else (plain, network)

        def run():
            torch.compiler.cudagraph_mark_step_begin()
            pixels = plain_uint8(plain(torch.randn(BASELINE_IMAGES, self.G.z_dim, device=DEVICE)))
            return pixels, network(pixels.permute(0, 3, 1, 2))[0].cpu()

        def error(found):
            return relative_error(found[1][:CHECKED_IMAGES], self.truth(found[0][:CHECKED_IMAGES]))

        return Route(run, error, BASELINE_TOLERANCE, BASELINE_IMAGES)

    def compiled(self):
        """The generator in float16; the features in float32, like ours."""
        torch.compiler.reset()
        half = copy.deepcopy(self.plain).to(dtype=STORAGE, memory_format=torch.channels_last)
        plain, network = (torch.compile(part, mode="max-autotune", dynamic=False) for part in (half, self.network))
        return self.eager(lambda z: plain(z.to(STORAGE)).float(), network)


subject_of = functools.lru_cache(maxsize=1)(Subject)


@pytest.mark.headline
@pytest.mark.parametrize(
    "route", ["ours", "eager", *["float16"] * GPU, pytest.param("compiled", marks=pytest.mark.compiled)]
)
def test_fid(measure, route):
    model = "StyleGAN 1024 px" if GPU else "Small StyleGAN 64 px"
    measure(Case("FID", f"{model}, `fid50k`"), getattr(subject_of(model), route)())


def textbook_distance(a, b):
    from scipy.linalg import sqrtm

    first, second = np.cov(a.T), np.cov(b.T)
    return ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(first + second - 2 * sqrtm(first @ second).real)


@pytest.mark.parametrize("route", ["ours", "eager"])
def test_distance(measure, route):
    a, b = np.random.RandomState(0).gamma(2, size=(2, FEATURES + 256, FEATURES))
    truth, rows = sum(from_rows(a, b)), [torch.from_numpy(x).to(DEVICE) for x in (a, b)]
    run = functools.partial(frechet_distance, *rows) if route == "ours" else functools.partial(textbook_distance, a, b)
    way = Route(run, lambda distance: abs(distance / truth - 1), 1e-8)
    measure(Case("FID", f"The distance alone, {FEATURES} features"), way, once=GPU)
