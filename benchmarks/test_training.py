"""A whole training step at full resolution: both updates, R1 on the reals, Adam and the averaged generator."""

import copy
import statistics
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.cases import Case, Route
from benchmarks.meters import DEVICE, GPU
from benchmarks.models import MODELS
from benchmarks.plain import PlainDiscriminator, PlainGenerator, conv_layers
from benchmarks.test_lpips import GRADIENT_TOLERANCE
from stylegan_fast.training.schedule import Moment
from stylegan_fast.training.settings import Settings
from stylegan_fast.training.trainer import BETAS, Batch, Trainer, as_floats
from tests.support import random_discriminator, random_generator, relative_error

RATE = 1e-12  # Adam does all its work, and the weights stay those of the float64 truth
CASES = [("StyleGAN 256 px", 8), ("StyleGAN 256 px", 32)] if GPU else [("Small StyleGAN 64 px", 4)]


class PlainTrainer:
    """The public ports' loop. Its weights come scaled and its kernels folded, which spares it some work."""

    def __init__(self, G, D, dtype):
        self.G, self.D, self.dtype = PlainGenerator(G).to(dtype), PlainDiscriminator(D).to(dtype), dtype
        for module in (*self.G.modules(), *self.D.modules()):
            for name, tensor in list(module.named_buffers(recurse=False)):
                if name != "blur":
                    setattr(module, name, nn.Parameter(tensor))
        self.averaged = copy.deepcopy(self.G.requires_grad_())
        self.optimizers = {net: torch.optim.Adam(net.parameters(), RATE, BETAS) for net in (self.G, self.D)}

    @torch.enable_grad()
    def step(self, images, latents):
        G, D, z = self.G, self.D.requires_grad_(), latents.to(self.dtype)
        with torch.no_grad():
            fakes = G(z[0])
        reals = as_floats(images).to(self.dtype).contiguous().requires_grad_()
        scores = D(reals)
        (gradient,) = torch.autograd.grad(scores.sum(), reals, create_graph=True)
        penalty = gradient.square().sum((1, 2, 3)).mean()
        self.update(D, F.softplus(D(fakes)).mean() + F.softplus(-scores).mean() + 5 * penalty)
        self.update(G, F.softplus(-D.requires_grad_(False)(G(z[1]))).mean())
        with torch.no_grad():
            torch._foreach_lerp_(list(self.averaged.parameters()), list(G.parameters()), 1e-3)

    def update(self, network, loss):
        loss.backward()
        self.optimizers[network].step()
        self.optimizers[network].zero_grad()

    def gradients(self):
        return [
            last_gradients(self.optimizers[self.G], self.G.layers),
            last_gradients(self.optimizers[self.D], self.D.body),
        ]


def last_gradients(optimizer, layers):
    """Of the biases, which every route stores alike. With a beta of 0, Adam's first moment is the gradient."""
    return torch.cat([optimizer.state[layer.bias]["exp_avg"] for layer in layers])[None]


@pytest.mark.headline
@pytest.mark.parametrize("route", ["ours", "eager"])
@pytest.mark.parametrize(("model", "batch"), CASES)
def test_training_step(measure, model, batch, route):
    G, D = random_generator(**MODELS[model]).to(DEVICE), random_discriminator(**MODELS[model]).to(DEVICE)
    for layer in G.synthesis.layers:
        layer.noise_strength.zero_()  # each route still draws and adds its own noise
    size = G.img_resolution
    images = torch.randint(256, (batch, size, size, 3), dtype=torch.uint8, device=DEVICE)

    def error(gradients, latents):
        truth = PlainTrainer(G, D, torch.float64)
        truth.step(images, latents)
        return max(map(relative_error, gradients, truth.gradients()))

    if route == "eager":
        plain, z = PlainTrainer(G, D, torch.float32), torch.randn(2, batch, G.z_dim, device=DEVICE)
        run, check = lambda: plain.step(images, z), lambda _: error(plain.gradients(), z)
    else:
        ours = Trainer(copy.deepcopy(G), copy.deepcopy(D), Settings())

        def run():
            ours.step(Batch(images), Moment(0.0, size, batch, RATE))

        def errors():
            """Ours and, on a CPU, eager's, on one more step's latents."""
            drawn, draw = [], ours._draw
            with mock.patch.object(ours, "_draw", lambda *given: drawn.append(draw(*given)) or drawn[-1]):
                run()
            layers = {"G": ours.G.synthesis.layers, "D": conv_layers(ours.D)[:-1]}
            latents, plain = torch.stack([draws.z for draws in drawn]), PlainTrainer(G, D, torch.float32)
            found = error([last_gradients(ours.optimizers[name], layers[name]) for name in "GD"], latents)
            if GPU:
                return found, None
            plain.step(images, latents)
            return found, error(plain.gradients(), latents)

        def check(_):
            found, eager = zip(*[errors() for _ in range(1 if GPU else 5)], strict=True)
            if not GPU:  # one unit on a kink can move a draw by 2e-2, even in float64. A fault would move them all.
                assert statistics.median(found) <= max(3e-3, 2 * statistics.median(eager))
            return max(found)

    measure(Case("Training", f"{model}, batch {batch}"), Route(run, check, GRADIENT_TOLERANCE, batch), memory=True)
