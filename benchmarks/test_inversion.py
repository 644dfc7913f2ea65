"""One step of inversion: the generator and LPIPS, forward and back, and Adam. The last image's gradient is checked."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.cases import Case, Route
from benchmarks.meters import DEVICE, GPU, STORAGE
from benchmarks.models import MODELS
from benchmarks.plain import PlainGenerator
from benchmarks.plain_lpips import PlainLpips, unit_vectors
from benchmarks.test_lpips import GRADIENT_TOLERANCE, ROUTES
from stylegan_fast.inversion import Inverter
from stylegan_fast.inversion.objective import forgive_overshoot, perceptual_view, pixel_errors
from stylegan_fast.inversion.optimiser import MOMENTUM, initial_state, schedule
from tests.perception.support import random_lpips
from tests.support import random_generator, relative_error

# (model, batch, method)
if GPU:
    CASES = [(f"StyleGAN {size} px", n, m) for size, n in ((1024, 8), (256, 32)) for m in ("layerwise", "w+")]
else:
    CASES = [("StyleGAN 256 px", 1, "layerwise"), *[("Small StyleGAN 64 px", 2, m) for m in ("layerwise", "w+")]]


class PlainLoss(nn.Module):
    """As a careful projector writes it: the target's VGG features are made once."""

    def __init__(self, inverter):
        super().__init__()
        self.generator, self.lpips = PlainGenerator(inverter.G), PlainLpips(inverter.objective.lpips)
        maps = [layer.declared("noise_const").effective(torch.float32) for layer in inverter.G.synthesis.layers]
        self.noise = nn.ParameterList([nn.Parameter(map_.clone(), False) for map_ in maps])

    def features(self, images):
        x, features = (perceptual_view(images).to(self.lpips.shift.dtype) - self.lpips.shift) / self.lpips.scale, []
        for stage in self.lpips.stages:
            x = stage(x)
            features.append(unit_vectors(x))
        return features

    def forward(self, latents, perturbations, targets, known):
        dtype = self.generator.rgb_bias.dtype
        x = ws = latents.to(dtype)
        for index, layer in enumerate(self.generator.layers):
            x = layer(x, layer.style(ws if ws.ndim == 2 else ws[:, index]), self.noise[index])
            x = x + perturbations[index].to(dtype) if index < len(perturbations) else x
        images = F.conv2d(x, self.generator.rgb_weight, self.generator.rgb_bias).to(targets.dtype)
        images = forgive_overshoot(images, targets)
        stages = zip(self.features(images), known, self.lpips.linear, strict=True)
        return pixel_errors(images, targets) + sum(((a - b).square() * w).sum(1).mean((1, 2)) for a, b, w in stages)


class Subject:
    def __init__(self, model, batch, method):
        generator = random_generator(**MODELS[model]).to(DEVICE)
        encoder = nn.Identity() if method == "layerwise" else None  # no step calls it
        self.make = functools.partial(Inverter, generator, method, encoder=encoder, lpips=random_lpips())
        inverter = self.make()
        self.space, self.plain = inverter.space, PlainLoss(inverter)
        self.anchors, others = inverter.split.draw_latents(range(2 * batch)).chunk(2)
        self.targets = inverter.split(others).clamp(-1, 1)
        self.variables = [0.05 * torch.randn(batch, *shape, device=DEVICE) for shape in self.space.shapes]
        self.truth = self.plain_step(copy.deepcopy(self.plain).double(), slice(-1, None), torch.float64)()

    def error(self, gradients):
        return max(relative_error(found[-1:], truth) for found, truth in zip(gradients, self.truth, strict=True))

    def plain_step(self, loss, rows=slice(None), dtype=torch.float32, scale=1):
        """At a rate of zero, so that every call has the same gradient."""
        variables = [variable[rows].to(dtype, copy=True).requires_grad_() for variable in self.variables]
        space, targets = copy.deepcopy(self.space).to(dtype), self.targets[rows].to(dtype)
        adam, known = torch.optim.Adam(variables, 0, fused=GPU), loss.features(targets)

        def run():
            torch.compiler.cudagraph_mark_step_begin()
            adam.zero_grad()
            with torch.enable_grad():
                losses = loss(*space.point(variables, self.anchors[rows]), targets, known) + space.penalty(variables)
                (losses.sum() * scale).backward()
            adam.step()
            return [variable.grad / scale for variable in variables]

        return run

    def ours(self):
        inverter, count = self.make(), len(self.variables)  # with no graph yet, so that its memory is counted
        row = schedule(1).to(self.anchors).expand(len(self.anchors), -1)
        tensors = [row, *initial_state(self.variables), self.anchors, *inverter.objective.prepare(self.targets)]
        return lambda: [mean / (1 - MOMENTUM) for mean in inverter.optimiser.step(*tensors)[count : 2 * count]]

    def eager(self):
        return self.plain_step(self.plain)

    def compiled(self):
        torch.compiler.reset()
        loss = copy.deepcopy(self.plain).to(dtype=STORAGE, memory_format=torch.channels_last)
        loss.compile(mode="max-autotune", dynamic=False, fullgraph=True)
        return self.plain_step(loss, scale=2.0**12)  # plain float16 gradients underflow unless the loss is scaled


subject_of = functools.lru_cache(maxsize=1)(Subject)


@pytest.mark.headline
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("model", "batch", "method"), CASES)
def test_inversion_step(measure, model, batch, method, route):
    subject = subject_of(model, batch, method)
    way = Route(getattr(subject, route)(), subject.error, GRADIENT_TOLERANCE, batch)
    measure(Case("Inversion steps", f"{model}, batch {batch}, `{method}`"), way, memory=GPU)
