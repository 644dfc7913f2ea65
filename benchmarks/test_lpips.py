"""LPIPS at 256 px with random VGG weights, and its distance kernels. The truth is the last pair, in float64."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F

from benchmarks.cases import BASELINE_TOLERANCE, TOLERANCE, Case, Route
from benchmarks.meters import DEVICE, GPU, STORAGE
from benchmarks.plain_lpips import PlainLpips, unit_vectors
from benchmarks.work import WEIGHT_BYTES, Work, layer_work
from stylegan_fast.perception.vgg_weights import STAGES
from stylegan_kernels import Deferred, Secant, feature_distance, feature_gradient
from tests.perception.support import random_lpips
from tests.support import relative_error

SIZE, BATCH = 256, 32 if GPU else 2
BATCHES = [BATCH, 1]
# Rounding moves units across kinks and changes the winners of pools. Each then has quite another gradient.
GRADIENT_TOLERANCE = 0.2 if GPU else 2e-2
ROUTES = ["ours", "eager", pytest.param("compiled", marks=pytest.mark.compiled)]
OP_ROUTES = ["triton", "reference", "eager"] if GPU else ["reference", "eager"]


def distance_work(batch, channels, size, pool, gradient=False):
    """Both points are read, and pooled; or one point's gradient is written, and that of its pool read."""
    maps = 3 + pool / 4 if gradient else 2 + pool / 2
    return Work(0, int(batch * size**2 * (maps * channels * STORAGE.itemsize + WEIGHT_BYTES)))


def lpips_work(batch, backward):
    work, inputs = [], 3
    for stage, (width, places) in enumerate(STAGES):
        for _ in places:
            work.append(layer_work((2 + backward) * batch, inputs, width, SIZE >> stage, False, STORAGE))
            inputs = width
        work += [distance_work(batch, width, SIZE >> stage, stage < 4, back) for back in {False, backward}]
    return work


def distance_and_gradient(model, a, b, backward):
    """The gradient is the first image's, as when that one is fitted to a target."""
    if not backward:
        return model(a, b), None
    with torch.enable_grad():
        a = a.detach().requires_grad_()
        distances = model(a, b)
        return distances.detach(), torch.autograd.grad(distances.sum(), a)[0]


@functools.lru_cache(maxsize=1)
def subject(batch, backward):
    model, (a, b) = random_lpips().to(DEVICE), torch.rand(2, batch, 3, SIZE, SIZE, device=DEVICE) * 2 - 1
    return model, a, b, distance_and_gradient(PlainLpips(model).double(), a[-1:], b[-1:], backward)


@pytest.mark.headline
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("batch", BATCHES)
def test_lpips(measure, batch, backward, route):
    model, a, b, truth = subject(batch, backward)
    model = copy.deepcopy(model) if route == "ours" else PlainLpips(model)
    if route == "compiled":
        torch.compiler.reset()
        model = model.to(dtype=STORAGE, memory_format=torch.channels_last)
        model = torch.compile(model, mode="max-autotune", dynamic=False, fullgraph=True)
    # Plain float16 gradients underflow unless the loss is scaled.
    scale = 2.0**14 if route == "compiled" and backward else None

    def run():
        torch.compiler.cudagraph_mark_step_begin()
        return distance_and_gradient(model if scale is None else lambda a, b: model(a, b) * scale, a, b, backward)

    tolerance = TOLERANCE if route == "ours" else BASELINE_TOLERANCE

    def error(results):
        value, *gradient = (
            relative_error(r[-1:] / (scale or 1), t) for r, t in zip(results, truth, strict=True) if r is not None
        )
        assert value <= tolerance
        return gradient[0] if backward else value

    name = f"{SIZE} px, batch {batch}, {'forward and backward' if backward else 'forward'}"
    way = Route(run, error, GRADIENT_TOLERANCE if backward else tolerance, batch)
    measure(Case("LPIPS", name, lpips_work(batch, backward)), way, memory=True)


def plain_distance(a, b, weight):
    return F.conv2d((unit_vectors(a) - unit_vectors(b)).square(), weight.view(1, -1, 1, 1))[:, 0]


def feature_pair(stage, route):
    """A pair whose two points are exact in float16, the points, and channel weights."""
    channels, size = STAGES[stage][0], SIZE >> stage
    points = (torch.randn(2, BATCH, size, size, channels, device=DEVICE).relu_() * 64).round_() / 64
    a, b = points.permute(0, 1, 4, 2, 3).to(STORAGE if route == "triton" else torch.float32)
    x = Deferred(a, secant=Secant(torch.ones(BATCH, device=DEVICE), b - a))
    return x, a.contiguous(), b.contiguous(), torch.rand(channels, device=DEVICE)


@pytest.mark.parametrize("route", [*OP_ROUTES, "copy"])
@pytest.mark.parametrize("stage", [pytest.param(0, marks=pytest.mark.headline), 1, 2, 3, 4])
def test_feature_distance(measure, stage, route):
    (x, a, b, weight), pool = feature_pair(stage, route), stage < 4
    truth, work = (
        plain_distance(a[-1:].double(), b[-1:].double(), weight.double()),
        distance_work(BATCH, *a.shape[1:3], pool),
    )

    def error(results):
        return relative_error(results[0][-1:], truth)

    if route == "copy":  # of as many bytes as the op must move
        source, target = torch.rand(2, work.traffic // 8, device=DEVICE)
        way = Route(lambda: target.copy_(source), lambda copied: float(not torch.equal(copied, source)))
    elif route == "eager":
        pooled = (a, b) if pool else ()
        way = Route(
            lambda: (plain_distance(a, b, weight), [F.max_pool2d(t, 2) for t in pooled]), error, BASELINE_TOLERANCE
        )
    else:
        way = Route(lambda: feature_distance(x, weight, pool=pool, backend=route), error)
    case = Case(f"`feature_distance`, batch {BATCH}", f"{a.shape[2]} px, {a.shape[1]} channels", [work])
    measure(case, way, kernel=True)


@pytest.mark.parametrize("route", OP_ROUTES[:-1])
@pytest.mark.parametrize("stage", range(4))
def test_feature_gradient(measure, stage, route):
    x, a, b, weight = feature_pair(stage, route)
    onward, upstream = torch.randn_like(F.max_pool2d(x.raw, 2)) / 64, torch.ones_like(a[:, 0], dtype=torch.float32)
    with torch.enable_grad():
        last = a[-1:].double().requires_grad_()
        loss = plain_distance(last.relu(), b[-1:].double(), weight.double()).sum()
        (truth,) = torch.autograd.grad(loss + (F.max_pool2d(last.relu(), 2) * onward[-1:]).sum(), last)
    way = Route(
        lambda: feature_gradient(x, onward, weight, upstream, backend=route), lambda y: relative_error(y[-1:], truth)
    )
    work = distance_work(BATCH, *a.shape[1:3], pool=True, gradient=True)
    case = Case(f"`feature_gradient`, batch {BATCH}", f"{a.shape[2]} px, {a.shape[1]} channels", [work])
    measure(case, way, kernel=True)
