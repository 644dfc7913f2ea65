"""The feature distance and its gradient, against two plain float64 evaluations and autograd."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from stylegan_kernels import Deferred, LayerOptions, Secant, Weight, feature_distance, feature_gradient, synthesis_layer
from tests.support import KERNEL_DEVICE, relative_error

BACKENDS = pytest.mark.parametrize("backend", ["reference", "triton"])
SHAPES = st.tuples(st.integers(1, 2), st.sampled_from([5, 16, 200]), st.integers(2, 7), st.integers(2, 7))
STEPS = st.sampled_from([2.0**-24, 2.0**-7, 2.0])
DTYPES = st.sampled_from([torch.float16, torch.float32])
ROUNDING = {torch.float16: 5e-4, torch.float32: 5e-6}
RELU = LayerOptions(slope=0.0, instance_norm=False, guard=False)


def randn(*shape):
    return torch.randn(shape, device=KERNEL_DEVICE)


def rectified(values, slopes, step, dtype):
    """The pair that a ReLU makes. Each sample has its own step."""
    steps = step * 2.0 ** torch.arange(len(values), device=values.device)
    return synthesis_layer(Deferred(values, secant=Secant(steps, slopes)), None, options=RELU, dtype=dtype)


def random_pair(shape, step, dtype):
    torch.manual_seed(0)
    return rectified(randn(*shape) + 0.5, randn(*shape), step, dtype)


def points(x):
    steps = x.secant.step.double()[:, None, None, None]
    return x.raw.double(), x.raw.double() + steps * x.secant.raw.double(), steps


def textbook(a, b, weight):
    u, v = (t / (t.norm(dim=1, keepdim=True) + 1e-10) for t in (a, b))
    return ((u - v).square() * weight[:, None, None]).sum(1)


@BACKENDS
@settings(max_examples=15)
@given(SHAPES, STEPS, DTYPES)
def test_distance_and_pooling(backend, shape, step, dtype):
    x, weight = random_pair(shape, step, dtype), randn(shape[1]).abs()
    a, b, steps = points(x)
    distances, pooled = feature_distance(x, Weight(weight / 2, 2.0), pool=True, backend=backend)
    assert relative_error(distances * steps[:, 0] ** 2, textbook(a, b, weight)) < 5e-6
    assert torch.equal(pooled.raw.double(), F.max_pool2d(a, 2))
    assert relative_error(pooled.secant.raw * steps, F.max_pool2d(b, 2) - F.max_pool2d(a, 2)) < ROUNDING[dtype]
    alone, nothing = feature_distance(x, weight, backend=backend)
    assert nothing is None
    torch.testing.assert_close(alone, distances)


@BACKENDS
@settings(max_examples=15)
@given(SHAPES, STEPS, DTYPES, st.booleans(), st.sampled_from(["convolution", "distance", "distance and pooling"]))
def test_gradient(backend, shape, step, dtype, far, reader):
    x, weight, upstream = random_pair(shape, step, dtype), randn(shape[1]).abs(), randn(shape[0], *shape[2:])
    *inputs, steps = points(x)
    features = [t.requires_grad_().relu() for t in inputs]
    loss, onward = 0, None
    if reader != "distance":
        read = features[far] if reader == "convolution" else F.max_pool2d(features[far], 2)
        onward = randn(*read.shape).to(dtype)
        loss = (read * onward).sum()
        if far and step < 1e-6 and reader != "convolution":  # float32 sees a tie where only the slopes differ
            onward, loss = torch.zeros_like(onward), 0
    if reader != "convolution":
        loss = loss + (textbook(*features, weight) * upstream / steps[:, 0]).sum()
    distance = () if reader == "convolution" else (weight, upstream)
    gradient = feature_gradient(x, onward, *distance, far=far, backend=backend)
    assert gradient.dtype == dtype
    assert relative_error(gradient, torch.autograd.grad(loss, inputs[far])[0]) < ROUNDING[dtype]


@given(st.integers(2, 11), st.integers(2, 5), st.integers(1, 60), st.booleans())
def test_bands_meet_without_seams(height, width, band_values, pool):
    x, weight = random_pair((2, 3, height, width), 0.5, torch.float32), randn(3)
    onward, upstream = randn(2, 3, height // 2, width // 2) if pool else None, randn(2, height, width)

    def results():
        distances, pooled = feature_distance(x, weight, pool=pool, backend="reference")
        gradients = [
            feature_gradient(x, *terms, backend="reference") for terms in ([onward, weight, upstream], [x.raw])
        ]
        return distances, pooled and pooled.pair(), gradients

    whole = results()
    with mock.patch("stylegan_kernels.bands.BAND_VALUES", band_values):
        torch.testing.assert_close(results(), whole)


@BACKENDS
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("dead", [(True, False), (False, True), (True, True)])
def test_a_point_with_no_live_unit(backend, dtype, dead):
    a, b = ((randn(1, 16, 2, 2).abs() + 0.1) * (-1 if is_dead else 1) for is_dead in dead)
    x, weight = rectified(a, (b - a) / 0.25, 0.25, dtype), randn(16).abs()
    distances = feature_distance(x, weight, backend=backend)[0] * 0.25**2
    torch.testing.assert_close(distances, textbook(a.relu(), b.relu(), weight), rtol=2e-3, atol=0)
    for far in (False, True):
        gradient = feature_gradient(x, None, weight, randn(1, 2, 2), far=far, backend=backend)
        assert gradient.isfinite().all()
        assert gradient.any() != dead[far]


@BACKENDS
def test_the_first_of_equal_maxima_gets_the_gradient(backend):
    ones = torch.ones(1, 4, 3, 4, device=KERNEL_DEVICE)
    x, onward = rectified(ones, 0 * ones, 1.0, torch.float16), randn(1, 4, 1, 2).half()
    expected = torch.zeros_like(x.raw)
    expected[:, :, :1, ::2] = onward
    assert torch.equal(feature_gradient(x, onward, randn(4), randn(1, 3, 4), backend=backend), expected)


@BACKENDS
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("in_slope", [False, True])
def test_an_overflow_shows_in_the_distance(backend, in_slope):
    x = random_pair((1, 16, 2, 2), 1.0, torch.float16)
    (x.secant if in_slope else x).raw[0, 3, 1, 0] = torch.inf
    assert feature_distance(x, randn(16), backend=backend)[0].isfinite().tolist() == [[[True, True], [False, True]]]


def test_under_torch_compile():
    def both(x, weight, upstream):
        distances, pooled = feature_distance(x, weight, pool=True)
        return distances, pooled.secant.raw, feature_gradient(x, pooled.raw, weight, upstream, far=True)

    arguments = random_pair((2, 8, 5, 4), 0.5, torch.float32), randn(8), randn(2, 5, 4)
    torch.testing.assert_close(torch.compile(both, backend="aot_eager", fullgraph=True)(*arguments), both(*arguments))


def test_bad_arguments():
    x, weight = random_pair((1, 4, 4, 1), 1.0, torch.float32), randn(4)
    for call, message in (
        (lambda: feature_distance(Deferred(x.raw), weight), "must have a secant"),
        (lambda: feature_distance(x, randn(5)), "weight has shape"),
        (lambda: feature_distance(x, weight, pool=True), "at least 2x2"),
        (lambda: feature_gradient(x, None), "give a weight"),
        (lambda: feature_gradient(x, None, weight, randn(1, 4, 4)), "upstream has shape"),
        (lambda: feature_gradient(x, randn(1, 4, 2, 1)), "onward has shape"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_forward_mode_derivative_has_a_gradient():
    x, weight = random_pair((1, 5, 2, 2), 0.5, torch.float64), randn(5).double()

    def distance(slope):
        return feature_distance(x._replace(secant=x.secant._replace(raw=slope)), weight)[0]

    def rate(slope):
        return torch.func.jvp(distance, (slope,), (torch.ones_like(slope),))[1]

    assert torch.autograd.gradcheck(rate, x.secant.raw.clone().requires_grad_())
