"""Linear separability's two stages. On a GPU each case is a hundredth of the whole protocol's work."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import stylegan_fast as sf
from benchmarks.cases import BASELINE_TOLERANCE, Case, Route
from benchmarks.meters import DEVICE, GPU, STORAGE
from benchmarks.models import MODELS
from benchmarks.plain import PlainDiscriminator, PlainGenerator
from stylegan_fast.metrics import Evaluator, Result, Separability
from stylegan_fast.metrics.hyperplanes import fit_hyperplanes, most_confident, require_svm
from stylegan_fast.metrics.pairs import seeded_pairs
from tests.support import random_discriminator, random_generator

SMALL = "Small StyleGAN 64 px"
MODEL, CLASSIFIER, ATTRIBUTES = ("StyleGAN 1024 px", "StyleGAN 256 px", 40) if GPU else (SMALL, SMALL, 3)
OUR_IMAGES, BASELINE_IMAGES, CHECKED_IMAGES = (2000, 32, 8) if GPU else (256, 32, 4)  # latents come 1,024 at a time
FITS, KEPT = (8, 10_000) if GPU else (2, 1500)  # of 80 and 100,000


class Labelling(Separability):
    """All that separability does for each image."""

    def start(self, bench, subject):
        tally = super().start(bench, subject)
        tally.finish = lambda metric, ranks: Result(self.name, 0.0, None, {}, values=tally.rows["logits"])
        return tally


class Subject:
    """The classifiers all have the same random weights, which cost what trained ones do."""

    def __init__(self):
        self.G = random_generator(**MODELS[MODEL]).to(DEVICE)
        self.D = random_discriminator(**MODELS[CLASSIFIER], mbstd_features=0).to(DEVICE)

    def plain_classifier(self):
        plain = PlainDiscriminator(self.D)
        return torch.nn.Sequential(plain.body, plain.head)

    def reduced(self, images):
        return F.avg_pool2d(images, self.G.img_resolution // self.D.img_resolution)

    def error(self, logits, images):
        """A logit may lie near zero, so the error is set against 1, the scale of a random network's logits."""
        truth = self.plain_classifier().double()(self.reduced(images[:CHECKED_IMAGES].double()))
        return (torch.as_tensor(logits[:CHECKED_IMAGES]).to(truth) - truth).square().mean().sqrt().item()

    def ours(self, folder):
        sf.save_discriminator(self.D, path := folder / "classifier.safetensors")
        classifiers = dict.fromkeys(range(ATTRIBUTES), path)
        evaluator = Evaluator(Labelling(samples=OUR_IMAGES), device=DEVICE, classifiers=classifiers)

        def error(outcomes):
            (drawn,) = seeded_pairs(0, range(CHECKED_IMAGES), self.G.z_dim, 0)
            return self.error(outcomes[0].values, self.G(drawn.start, noise_seeds=drawn.noise_seeds, force_fp32=True))

        return Route(lambda: list(evaluator.measure(self.G)), error, items=OUR_IMAGES)

    def eager(self, folder, prepare=lambda module: module):
        generator, classifier = prepare(PlainGenerator(self.G)), prepare(self.plain_classifier())

        def run():
            torch.compiler.cudagraph_mark_step_begin()
            images = generator(torch.randn(BASELINE_IMAGES, self.G.z_dim, device=DEVICE))
            reduced = self.reduced(images)
            return torch.cat([classifier(reduced) for _ in range(ATTRIBUTES)], 1).cpu(), images

        return Route(run, lambda found: self.error(*found), BASELINE_TOLERANCE, BASELINE_IMAGES)

    def compiled(self, folder):
        def prepare(module):
            half = module.to(dtype=STORAGE, memory_format=torch.channels_last)
            fast = torch.compile(half, mode="max-autotune", dynamic=False)
            return lambda x: fast(x.to(STORAGE)).clone()

        torch.compiler.reset()
        return self.eager(folder, prepare)


subject_of = functools.cache(Subject)


@pytest.mark.headline
@pytest.mark.parametrize("route", ["ours", "eager", pytest.param("compiled", marks=pytest.mark.compiled)])
def test_labelling(measure, route, tmp_path):
    way = getattr(subject_of(), route)(tmp_path)
    measure(Case("Separability", f"{MODEL}, {ATTRIBUTES} classifiers, an image"), way, once=GPU and route == "ours")


@pytest.mark.parametrize("route", ["ours", "eager"])
def test_fitting(measure, route):
    """On real w, with attributes that are linear in it but for noise. Eager is the original's loop of default SVMs."""
    G, random = subject_of().G, np.random.default_rng(0)
    w = G.mapping(torch.randn(2 * KEPT, G.z_dim))[:, 0].cpu().numpy()
    amounts = (w - w.mean(0)) @ random.normal(size=(G.w_dim, FITS))
    noisy = amounts / amounts.std(0) + random.normal(size=amounts.shape)
    tasks = [(logits, most_confident(logits, 0.5)[0]) for logits in noisy.T]

    def accuracy(logits, kept):
        return require_svm()().fit(w[kept], logits[kept] >= 0).score(w[kept], logits[kept] >= 0)

    def run():
        if route == "ours":
            return [np.trace(fit.table) / KEPT for fit in fit_hyperplanes(w, tasks)]
        return [accuracy(*task) for task in tasks]

    way = Route(run, lambda accuracies: abs(accuracies[0] - accuracy(*tasks[0])), 1e-3)
    measure(Case("Separability", f"{FITS} SVMs on {KEPT:,} samples of w"), way, once=GPU)
