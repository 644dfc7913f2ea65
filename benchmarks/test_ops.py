"""Each op by each backend, at the shapes of the FFHQ generator. The truth is the last sample, in float64."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F

from benchmarks.cases import BASELINE_TOLERANCE, Case, Route
from benchmarks.meters import DEVICE, GPU, STORAGE
from benchmarks.plain import PlainLayer, plain_linear, plain_uint8
from benchmarks.work import Work, layer_work, linear_work, noise_work, rgb_work
from stylegan_kernels import (
    Deferred,
    LayerOptions,
    Scaled,
    grouped_linear,
    layer_gradient,
    seeded_noise,
    synthesis_layer,
    to_rgb,
)
from stylegan_kernels.layer import folding
from stylegan_kernels.layer.op import THIN_LAYERS
from tests.support import random_generator, relative_error

BATCH = 32 if GPU else 1
ROUTES = ["triton", "reference", "eager"] if GPU else ["reference", "eager"]
FLOAT32_TOLERANCE = 1e-5


@functools.cache
def ffhq():
    return random_generator().to(DEVICE)


def random_input(channels, resolution):
    """As a layer hands it on. Its values are the same in float16 and in float32."""
    raw = torch.randn(BATCH, resolution, resolution, channels, device=DEVICE).to(STORAGE).permute(0, 3, 1, 2)
    affine = 0.2 * torch.randn(BATCH, 2, channels, device=DEVICE)
    affine[:, 0] += 1
    return Deferred(raw, affine)


def stored_for(route, x):
    """The reference and the split layers store float32."""
    return x._replace(raw=x.raw.float()) if route in ("reference", "split") else x


def last_activation(x):
    return x.rows(slice(-1, None)).activation().double().contiguous()


@functools.lru_cache(maxsize=1)
def layer_inputs(index):
    before, layer = ffhq().synthesis.layers[index - 1 : index + 1]
    x = random_input(before.out_channels, before.resolution)
    style = 0.5 * torch.randn(BATCH, 2 * layer.out_channels, device=DEVICE)
    noise = torch.randn(BATCH, 1, layer.resolution, layer.resolution, device=DEVICE)
    truth = PlainLayer(layer).double()(last_activation(x), style[-1:].double(), noise[-1:].double())
    return layer, x, style, noise, truth.cpu()


@pytest.mark.parametrize("route", [*(["split", "cuda", "thin"] if GPU else []), *ROUTES, "convolution"])
@pytest.mark.parametrize("index", range(1, 18))
def test_synthesis_layer(measure, index, route, monkeypatch):
    layer, x, style, noise, truth = layer_inputs(index)
    upsample, inputs, outputs = shape = layer.options.upsample, x.raw.shape[1], layer.out_channels
    if route == "split" and not layer.sensitive:
        pytest.skip("only the coarsest layers split their operands")
    if route == "thin":  # what GPUs other than Hopper run
        if shape not in THIN_LAYERS:
            pytest.skip("a wide layer")
        monkeypatch.setattr(folding, "is_hopper", lambda device: False)
    if route == "eager":
        plain, real = PlainLayer(layer), x.activation().contiguous()
        way = Route(lambda: plain(real, style, noise), lambda y: relative_error(y[-1:], truth), BASELINE_TOLERANCE)
    elif route == "convolution":  # cuDNN's or oneDNN's, with nothing before or after it
        bare = PlainLayer(layer).to(dtype=STORAGE, memory_format=torch.channels_last)
        convolved = copy.deepcopy(bare).double().convolve(x.raw[-1:].double())
        way = Route(lambda: bare.convolve(x.raw), lambda y: relative_error(y[-1:], convolved), BASELINE_TOLERANCE)
    else:
        x, (weight, bias, strength) = stored_for(route, x), map(layer.declared, ("weight", "bias", "noise_strength"))
        how = {"split": True} if route == "split" else {"backend": route.replace("thin", "cuda")}
        way = Route(
            lambda: synthesis_layer(x, weight, bias, style, noise, strength, layer.options, **how),
            lambda y: relative_error(last_activation(y), truth),
        )
    name = f"{layer.resolution} px, {'upsample ' * upsample}{inputs} to {outputs}"
    work = [
        layer_work(BATCH, inputs, outputs, layer.resolution, upsample, STORAGE),
        noise_work(BATCH, layer.resolution),
    ]
    measure(Case(f"`synthesis_layer`, batch {BATCH}", name, work), way, kernel=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("size", "channels"), [(32, 512), (256, 64), (1024, 16)])
def test_layer_gradient(measure, size, channels, route):
    x, style = random_input(channels, size).raw, 0.5 * torch.randn(BATCH, 2 * channels, device=DEVICE)
    onward = random_input(channels, size).raw

    def by_autograd(x, style, onward):
        x, style = x.contiguous().requires_grad_(), style.clone().requires_grad_()  # ours gives both gradients
        gain, offset = style[:, :, None, None].chunk(2, 1)
        y, onward = (
            torch.addcmul(offset, F.instance_norm(F.leaky_relu(x, 0.2), eps=1e-8), gain + 1),
            onward.contiguous(),
        )
        return lambda: torch.autograd.grad(y, (x, style), onward, retain_graph=True)[0]

    with torch.enable_grad():
        truth = by_autograd(*[t[-1:].double() for t in (x, style, onward)])()
        eager = by_autograd(x.float().clone(), style, onward.float()) if route == "eager" else None
    if eager is not None:
        way = Route(eager, lambda found: relative_error(found[-1:], truth), BASELINE_TOLERANCE)
    else:
        y = synthesis_layer(x.float(), None, style=style, options=LayerOptions(keep_norm=True))
        y = y._replace(raw=y.raw.to(STORAGE))
        scaled = Scaled(onward, torch.ones(BATCH, device=DEVICE) if GPU else None)
        way = Route(
            lambda: layer_gradient(y, scaled, style, backend=route).product,
            lambda found: relative_error(found.real(torch.float32)[-1:], truth),
        )
    work = Work(0, 3 * x.numel() * STORAGE.itemsize)
    measure(Case(f"`layer_gradient`, batch {BATCH}", f"{size} px, {channels} channels", [work]), way, kernel=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("size", [256, 1024])
def test_seeded_noise(measure, size, route):
    seeds = torch.arange(BATCH, device=DEVICE)
    if route == "eager":  # other values, which follow no seed of the image's: only their spread can be checked
        way = Route(lambda: torch.randn(BATCH, 1, size, size, device=DEVICE), lambda y: abs(y.std().item() - 1), 0.02)
    else:
        truth = seeded_noise(seeds[-1:].cpu(), 0, size, size, backend="reference")
        way = Route(
            lambda: seeded_noise(seeds, 0, size, size, backend=route),
            lambda y: relative_error(y[-1:], truth),
            FLOAT32_TOLERANCE,
        )
    measure(Case(f"`seeded_noise`, batch {BATCH}", f"{size} px", [noise_work(BATCH, size)]), way, kernel=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("size", "uint8"), [(256, True), (1024, True), (1024, False)])
def test_to_rgb(measure, size, uint8, route):
    torgb = getattr(ffhq().synthesis, f"b{size}").torgb
    weight, bias = (torgb.declared(name).effective(torch.float32) for name in ("weight", "bias"))
    x, finish = random_input(weight.shape[1], size), plain_uint8 if uint8 else lambda images: images
    truth = finish(F.conv2d(last_activation(x), weight.double(), bias.double()))

    def error(images):
        return relative_error(images[-1:], truth)

    if route == "eager":
        real = x.activation().contiguous()
        way = Route(lambda: finish(F.conv2d(real, weight, bias)), error, BASELINE_TOLERANCE)
    else:
        x = stored_for(route, x)
        way = Route(lambda: to_rgb(x, weight, bias, uint8=uint8, backend=route)[0], error)
    name = f"{size} px, {weight.shape[1]} channels to {'uint8' if uint8 else 'float32'}"
    work = rgb_work(BATCH, weight.shape[1], 3, size, uint8, STORAGE)
    measure(Case(f"`to_rgb`, batch {BATCH}", name, [work]), way, kernel=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("job", "batch"), [("All 18 styles", 1), ("All 18 styles", 32), ("A mapping layer", 32)])
def test_grouped_linear(measure, job, batch, route):
    dense = [ffhq().mapping.fc0] if job == "A mapping layer" else [layer.affine for layer in ffhq().synthesis.layers]
    slope, linears = dense[0].slope, [plain_linear(layer) for layer in dense]
    weights, biases = ([layer.declared(name) for layer in dense] for name in ("weight", "bias"))
    x = torch.randn(batch, len(dense), 512, device=DEVICE)

    def eager(linears, x):
        results = [linear(x[:, group]) for group, linear in enumerate(linears)]
        return results if slope == 1 else [F.leaky_relu(y, slope) for y in results]

    truth = torch.cat(eager([copy.deepcopy(linear).double() for linear in linears], x.double()), 1)
    way = Route(
        lambda: (
            eager(linears, x) if route == "eager" else grouped_linear(x, weights, biases, slope=slope, backend=route)
        ),
        lambda results: relative_error(torch.cat(results, 1), truth),
        BASELINE_TOLERANCE if route == "eager" else FLOAT32_TOLERANCE,
    )
    work = linear_work(batch, 512, [linear.out_features for linear in linears])
    measure(Case("`grouped_linear`", f"{job}, batch {batch}", [work]), way, kernel=True)
