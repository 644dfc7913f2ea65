"""The backward ops alone, at shapes that no model has. tests/models/test_gradients.py checks whole networks."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stylegan_kernels import (
    Deferred,
    LayerOptions,
    Scaled,
    Weight,
    downsample_layer,
    layer_gradient,
    synthesis_layer,
    weight_gradient,
)
from tests.support import KERNEL_DEVICE, relative_error

BACKENDS = pytest.mark.parametrize("backend", ["reference", "triton"])
NORMS = [{}, {"instance_norm": False}, {"instance_norm": False, "pixel_norm": True}]


def draw(*shape):
    return torch.randn(shape, device=KERNEL_DEVICE)


def check_layer(backend, shape, norm, styled, half):
    (batch, channels, height, width), options = shape, LayerOptions(keep_norm=True, **norm)
    style = draw(batch, 2 * channels) if styled else None
    x, *terms = draw(*shape), draw(channels), style, draw(batch, 1, height, width), draw(channels)
    onward = Scaled(draw(*shape).half(), draw(batch).abs() * 1e-9) if half else Scaled(draw(*shape))
    exact = [None if t is None else t.double().requires_grad_() for t in (x, *terms)]
    result = synthesis_layer(exact[0], None, *exact[1:], options).activation()
    result.backward(onward.real(torch.float64))
    at_x, at_bias, at_style, at_noise, at_strength = (None if t is None else t.grad for t in exact)

    y = synthesis_layer(x, None, *terms, options, backend=backend)
    found = layer_gradient(y, onward, *terms[1:], options, for_weights=True, backend=backend)
    assert relative_error(found.product.real(torch.float32), at_x) < (1e-3 if half else 1e-4)
    assert relative_error(found.noise, at_noise) < 1e-4
    assert relative_error(found.weights.sum(0)[None], torch.stack([at_bias, at_strength])[None]) < 1e-4
    assert found.style is None if style is None else relative_error(found.style, at_style) < 1e-4
    assert not half or found.product.values.float().square().mean((1, 2, 3)).max() < 1.001


@BACKENDS
@settings(max_examples=12)
@given(
    st.tuples(st.integers(1, 2), st.integers(3, 70), st.integers(2, 9), st.integers(3, 9)),
    st.sampled_from(NORMS),
    st.booleans(),
    st.booleans(),
)
def test_layer_gradient(backend, shape, norm, styled, half):
    torch.manual_seed(sum(shape))
    check_layer(backend, shape, norm, styled, half)


@pytest.mark.parametrize("band_values", [2**12, 2**20])
def test_large_maps_which_a_cpu_takes_one_at_a_time(band_values, monkeypatch):
    monkeypatch.setattr("stylegan_kernels.bands.BAND_VALUES", band_values)
    check_layer("reference", (2, 16, 72, 33), {}, True, False)
    check_layer("reference", (1, 16, 65, 33), {}, False, True)


def test_a_million_gradients_of_one_sign_sum_accurately():
    x, onward, style = draw(1, 2, 1024, 1024), draw(1, 2, 1024, 1024) * 0.1 + 1, draw(1, 4)
    y = synthesis_layer(x, None, style=style, options=LayerOptions(keep_norm=True), backend="reference")
    found = layer_gradient(y, Scaled(onward), style, backend="reference")
    assert relative_error(found.style[:, 2:], onward.double().sum((2, 3))) < 1e-6


def test_a_map_with_more_parts_than_one_tile_merges():
    check_layer("triton", (1, 600, 9, 9), {}, True, True)


@BACKENDS
@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(("change", "blur"), [("up", True), ("up", False), ("none", True), ("down", True)])
def test_weight_gradient(backend, change, blur, half):
    x, weight = Deferred(draw(2, 5, 7, 6), draw(2, 2, 5)), draw(3, 5, 3, 3).double().requires_grad_()
    if change == "down":
        y = downsample_layer(x.activation().double(), weight, blur=blur, slope=1).raw
    else:
        options = LayerOptions(change == "up", blur, slope=1, instance_norm=False)
        y = synthesis_layer(x.activation().double(), weight, options=options).raw
    product = Scaled(draw(*y.shape).half(), draw(2).abs() * 1e-20) if half else Scaled(draw(*y.shape))
    y.backward(product.real(torch.float64))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = weight_gradient(x, product, blur=blur, backend=backend)
    assert relative_error(found[None], weight.grad[None]) < (1e-2 if half else 1e-5)


@given(st.permutations(range(4)), st.booleans())
def test_a_gradient_returns_to_the_stored_layout(permutation, flip):
    weight = Weight(torch.randn(2, 3, 4, 5, requires_grad=True), 0.3, tuple(permutation), flip)
    upstream = torch.randn(weight.view.shape)
    weight.effective(torch.float32).backward(upstream)
    assert torch.equal(weight.at_stored(upstream), weight.stored.grad)


def test_what_cannot_be_right_is_refused():
    x = torch.randn(1, 4, 4, 4)
    with pytest.raises(ValueError, match="keep_norm"):
        layer_gradient(synthesis_layer(x, None), Scaled(x))
    with pytest.raises(ValueError, match="needs a unit"):
        layer_gradient(Deferred(x), Scaled(x.half()), options=LayerOptions(instance_norm=False))
    with pytest.raises(ValueError, match="no layer with a kernel size of 3"):
        weight_gradient(Deferred(x), Scaled(x[:, :, :3]))


def test_plain_tensors_and_live_parameters_will_do():
    x, weight = draw(2, 3, 4, 4), draw(5, 3, 3, 3).requires_grad_()
    y = synthesis_layer(x, weight, options=LayerOptions(keep_norm=True))
    (truth,) = torch.autograd.grad(y.activation(), weight, onward := draw(2, 5, 4, 4))
    assert relative_error(weight_gradient(x, layer_gradient(y, onward).product.values), truth) < 1e-4
    assert Scaled(y.raw, draw(2)).real(torch.float32).requires_grad
