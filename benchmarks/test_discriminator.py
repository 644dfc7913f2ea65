"""Whole discriminators, from float images to logits, and their downsampling layer."""

import copy
import functools

import pytest
import torch

from benchmarks.cases import BASELINE_TOLERANCE, Case, Route
from benchmarks.meters import DEVICE, GPU, STORAGE
from benchmarks.models import DISCRIMINATORS
from benchmarks.plain import PlainConv, PlainDiscriminator
from benchmarks.work import discriminator_work, stage_work
from stylegan_kernels import downsample_layer
from tests.support import random_discriminator, relative_error

LOGITS = 16  # one score may lie near zero, where a relative error says nothing
if GPU:
    HEADLINE = [("StyleGAN 1024 px", 32)]
    UNTUNED = [("StyleGAN 256 px", 64), ("StyleGAN 1024 px", 1), ("Progressive GAN 256 px, unfused", 16)]
else:
    HEADLINE = [("StyleGAN 1024 px", 1)]
    UNTUNED = [("StyleGAN 256 px", 4), ("Progressive GAN 256 px, unfused", 1)]
UNTUNED += [("Grey StyleGAN 128 px, odd widths", 12), ("Narrow StyleGAN 32 px", 1)]


@functools.lru_cache(maxsize=1)
def subject_of(model, batch):
    """A discriminator, its images, and the float64 logits of the first minibatch deviation group."""
    discriminator = random_discriminator(**DISCRIMINATORS[model], classes=LOGITS - 1).to(DEVICE)
    size, group = discriminator.img_resolution, slice(None, None, max(1, batch // discriminator.config.mbstd_group))
    images = torch.rand(batch, discriminator.img_channels, size, size, device=DEVICE) * 2 - 1
    truth = PlainDiscriminator(discriminator).double()(images[group].double()).cpu()
    return discriminator, images, lambda logits: relative_error(logits[group], truth)


def measure_discriminator(measure, model, batch, route):
    discriminator, images, error = subject_of(model, batch)
    if route == "ours":
        ours = copy.deepcopy(discriminator)  # with no graphs yet, so that their memory is counted
        way = Route(lambda: ours.logits(images), error, items=batch)
    elif route == "eager":
        plain = PlainDiscriminator(discriminator)
        way = Route(lambda: plain(images), error, BASELINE_TOLERANCE, batch)
    else:
        torch.compiler.reset()
        stored = {"dtype": STORAGE, "memory_format": torch.channels_last}
        plain = PlainDiscriminator(discriminator).to(**stored)
        fast = torch.compile(lambda x: plain(x.to(**stored)), mode="max-autotune", dynamic=False, fullgraph=True)

        def run():
            torch.compiler.cudagraph_mark_step_begin()
            return fast(images)

        way = Route(run, error, BASELINE_TOLERANCE, batch)
    work = discriminator_work(discriminator, batch, STORAGE)
    measure(Case("Discriminators", f"{model}, batch {batch}", work), way, memory=True)


@pytest.mark.headline
@pytest.mark.parametrize("route", ["ours", "eager", pytest.param("compiled", marks=pytest.mark.compiled)])
@pytest.mark.parametrize(("model", "batch"), HEADLINE)
def test_discriminator(measure, model, batch, route):
    measure_discriminator(measure, model, batch, route)


@pytest.mark.parametrize("route", ["ours", "eager"])
@pytest.mark.parametrize(("model", "batch"), UNTUNED)
def test_untuned_discriminator(measure, model, batch, route):
    measure_discriminator(measure, model, batch, route)


@pytest.mark.parametrize("route", [*(["cuda", "triton"] if GPU else []), "reference", "eager"])
@pytest.mark.parametrize("size", [1024, 256, 64, 16])
def test_downsample_layer(measure, size, route):
    discriminator, images, _ = subject_of(*HEADLINE[0])
    layer, batch = getattr(discriminator, f"b{size}").conv1, len(images)
    x = torch.randn(batch, size, size, layer.in_channels, device=DEVICE).to(STORAGE).permute(0, 3, 1, 2)
    truth, stage = PlainConv(layer).double()(x[-1:].double()), layer.stage()
    if route == "eager":
        plain, x = PlainConv(layer), x.float().contiguous()
        way = Route(lambda: plain(x), lambda y: relative_error(y[-1:], truth), BASELINE_TOLERANCE)
    else:
        x = x.float() if route == "reference" else x
        way = Route(
            lambda: downsample_layer(x, stage.weight, stage.bias, backend=route),
            lambda y: relative_error(y.raw[-1:], truth),
        )
    name = f"{size} px, {layer.in_channels} to {layer.out_channels}"
    measure(Case(f"`downsample_layer`, batch {batch}", name, [stage_work(stage, batch, STORAGE)]), way, kernel=True)
