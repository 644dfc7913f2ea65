"""Whole generators, from z to float images, with fresh noise."""

import copy
import functools

import pytest
import torch

from benchmarks.cases import BASELINE_TOLERANCE, Case, Route
from benchmarks.meters import DEVICE, GPU, STORAGE
from benchmarks.models import MODELS
from benchmarks.plain import PlainGenerator
from benchmarks.work import generator_work
from stylegan_kernels import seeded_noise
from tests.support import random_generator, relative_error

# (model, batch)
if GPU:
    HEADLINE = [("StyleGAN 1024 px", 32), ("StyleGAN 256 px", 128), ("StyleGAN 1024 px", 1)]
    HEADLINE += [("Progressive GAN 1024 px", 32)]
    UNTUNED = [("StyleGAN 512 px", 3), ("StyleGAN 32 px", 1000), ("Progressive GAN 256 px", 7)]
    UNTUNED += [("Small StyleGAN 64 px", 1), ("Grey StyleGAN 128 px, odd widths", 33)]
else:
    HEADLINE = [("StyleGAN 1024 px", 1), ("StyleGAN 256 px", 4), ("Progressive GAN 1024 px", 1)]
    UNTUNED = [("StyleGAN 512 px", 1), ("StyleGAN 32 px", 3), ("Small StyleGAN 64 px", 1)]
    UNTUNED += [("Small StyleGAN 64 px", 100), ("Grey StyleGAN 128 px, odd widths", 3)]
    UNTUNED += [("Narrow StyleGAN 32 px", 1), ("Narrow StyleGAN 32 px", 1000)]
BACKWARD = [("StyleGAN 1024 px", 8), ("StyleGAN 256 px", 32)] if GPU else [("StyleGAN 256 px", 1)]
BACKWARD += [("Grey StyleGAN 128 px, odd widths", 3), ("Small StyleGAN 64 px", 32)]
BACKWARD += [("Small StyleGAN 64 px", 1), ("Tiny StyleGAN 16 px", 1)]
GRADIENT_TOLERANCE = 0.1 if GPU else 5e-3  # rounding moves some units across a kink


class Subject:
    """A model, its inputs, and the float64 truth for the last of them."""

    def __init__(self, model, batch):
        self.generator = random_generator(**MODELS[model]).to(DEVICE)
        self.plain = PlainGenerator(self.generator)
        self.z = torch.randn(batch, self.generator.z_dim, device=DEVICE)
        self.seeds = torch.arange(batch, device=DEVICE)
        self.noise = [
            seeded_noise(self.seeds[-1:], layer.noise_stream, layer.resolution, layer.resolution, backend="reference")
            for layer in self.generator.synthesis.layers
        ]
        self.truth = true_image(self.plain, self.z, self.noise)

    def ours(self):
        generator = copy.deepcopy(self.generator)  # with no graphs yet, so that their memory is counted
        return Route(
            lambda: generator(self.z),
            lambda _: relative_error(generator(self.z, noise_seeds=self.seeds)[-1:], self.truth),
            items=len(self.z),
        )

    def eager(self):
        return Route(
            lambda: self.plain(self.z),
            lambda _: relative_error(self.plain(self.z, self.noise)[-1:], self.truth),
            BASELINE_TOLERANCE,
            len(self.z),
        )

    def backward(self, route):
        """The gradient at z of the images' mean square, with stored noise."""

        def gradient(draw, z):
            with torch.enable_grad():
                z = z.clone().requires_grad_()
                return torch.autograd.grad(draw(z).square().mean((1, 2, 3)).sum(), z)[0]

        noise = [layer.noise_const[None, None] for layer in self.generator.synthesis.layers]
        exact = copy.deepcopy(self.plain).double()
        truth = gradient(lambda z: exact(z, [map_.double() for map_ in noise]), self.z[-1:].double())
        draw = {"ours": lambda z: self.generator(z, noise_mode="const"), "eager": lambda z: self.plain(z, noise)}[route]
        return Route(
            lambda: gradient(draw, self.z), lambda z: relative_error(z[-1:], truth), GRADIENT_TOLERANCE, len(self.z)
        )

    def compiled(self):
        torch.compiler.reset()
        plain, z = copy.deepcopy(self.plain).to(dtype=STORAGE, memory_format=torch.channels_last), self.z.to(STORAGE)
        model = torch.compile(plain, mode="max-autotune", dynamic=False, fullgraph=True)

        def run():
            torch.compiler.cudagraph_mark_step_begin()
            return model(z)

        def error(_):
            # Passing noise in would compile another program. This one is checked, with its noise turned down.
            strengths = [layer.strength for layer in plain.layers if layer.strength is not None]
            kept = [strength.clone() for strength in strengths]
            for strength in strengths:
                strength.zero_()
            result = relative_error(run()[-1:], true_image(self.plain, self.z, [0 * map_ for map_ in self.noise]))
            for strength, values in zip(strengths, kept, strict=True):
                strength.copy_(values)
            return result

        return Route(run, error, BASELINE_TOLERANCE, len(z))


def true_image(plain, z, noise):
    return copy.deepcopy(plain).double()(z[-1:].double(), [map_.double() for map_ in noise]).cpu()


subject_of = functools.lru_cache(maxsize=1)(Subject)


def measure_generator(measure, table, model, batch, route):
    subject = subject_of(model, batch)
    case = Case(table, f"{model}, batch {batch}", generator_work(subject.generator.config, batch, STORAGE))
    measure(case, getattr(subject, route)(), memory=True)


@pytest.mark.headline
@pytest.mark.parametrize("route", ["ours", "eager", pytest.param("compiled", marks=pytest.mark.compiled)])
@pytest.mark.parametrize(("model", "batch"), HEADLINE)
def test_generator(measure, model, batch, route):
    measure_generator(measure, "Generators", model, batch, route)


@pytest.mark.parametrize("route", ["ours", "eager"])
@pytest.mark.parametrize(("model", "batch"), UNTUNED)
def test_untuned_generator(measure, model, batch, route):
    measure_generator(measure, "Generators that nothing was tuned to", model, batch, route)


@pytest.mark.parametrize("route", ["ours", "eager"])
@pytest.mark.parametrize(("model", "batch"), BACKWARD)
def test_gradient(measure, model, batch, route):
    case = Case("Generators, forward and back to z", f"{model}, batch {batch}")
    measure(case, subject_of(model, batch).backward(route), memory=True)
