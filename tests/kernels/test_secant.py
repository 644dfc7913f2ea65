"""Pairs through the ops, against two plain float64 evaluations and a subtraction."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stylegan_kernels import Deferred, LayerOptions, Secant, synthesis_layer, to_rgb
from tests.kernels.test_layer import ABSENT, OPTIONS, arguments, randn, textbook
from tests.support import relative_error

STEPS = st.sampled_from([1e-6, 1e-4, 0.03, 2.0])
# In float16, rounding moves a few units across a kink; each then has the slope of the other side.
TOLERANCE = {torch.float64: 1e-8, torch.float32: 2e-5, torch.float16: 3e-2}


def with_secant(x, step):
    steps = step * torch.linspace(1, 2, len(x.raw), device=x.raw.device)
    affine = None if x.affine is None else torch.randn_like(x.affine)
    return x._replace(secant=Secant(steps, torch.randn_like(x.raw), affine))


def moved(value, slope, steps):
    return None if value is None else value.double() + steps.double().view(-1, *[1] * (value.ndim - 1)) * slope


def far_point(x):
    steps, raw, affine = x.secant
    return Deferred(moved(x.raw, raw, steps), moved(x.affine, affine, steps), x.pixel_norm)


def check(given, step, backend, tolerance=None, **settings):
    x, style = with_secant(given["x"], step), given["style"]
    style_slope, steps = None if style is None else torch.randn_like(style), x.secant.step
    near = textbook(**given)
    far = textbook(**given | {"x": far_point(x), "style": moved(style, style_slope, steps)})
    result = synthesis_layer(**given | {"x": x}, style_slope=style_slope, backend=backend, **settings)
    value, slope = result.pair()
    assert relative_error(value, near) < (1e-3 if x.raw.dtype == torch.float16 else 5e-6)
    assert relative_error(slope * steps[:, None, None, None], far - near) < (tolerance or TOLERANCE[x.raw.dtype])
    plain = synthesis_layer(**given, backend="reference", **settings)
    torch.testing.assert_close(result.risk(), plain.risk(), rtol=1e-2, atol=1e-6)


@given(
    OPTIONS,
    st.booleans(),
    st.booleans(),
    st.booleans(),
    ABSENT,
    STEPS,
    st.sampled_from([torch.float32, torch.float64]),
    st.integers(3, 70),
)
def test_reference(options, upsample, norm_in, norm_out, absent, step, dtype, height):
    torch.manual_seed(0)
    options = options._replace(upsample=upsample, pixel_norm=norm_out)
    check(arguments(6, 5, height, 6, options, dtype, 2, absent, norm_in), step, "reference")


def test_reference_in_bands(monkeypatch):
    monkeypatch.setattr("stylegan_kernels.layer.reference_epilogue.BAND_VALUES", 1)
    check(arguments(3, 4, 70, 20, LayerOptions(True), torch.float32), 1e-4, "reference")


@settings(max_examples=20)
@given(OPTIONS, st.booleans(), st.booleans(), ABSENT, STEPS, st.sampled_from([torch.float16, torch.float32]), st.data())
def test_triton(options, upsample, norm, absent, step, dtype, data):
    torch.manual_seed(0)
    inputs, outputs = data.draw(st.sampled_from([(3, 5), (16, 16), (20, 9)]))
    size = data.draw(st.sampled_from([(4, 4), (3, 7), (13, 20)]))
    options = options._replace(upsample=upsample, pixel_norm=norm and not options.instance_norm)
    check(arguments(inputs, outputs, *size, options, dtype, 2, absent, norm), step, "triton")


@pytest.mark.parametrize("backend", ["reference", "triton"])
@pytest.mark.parametrize("upsample", [False, True])
def test_float16_slopes_are_precise_where_there_is_no_kink(backend, upsample):
    check(arguments(16, 16, 16, 16, LayerOptions(upsample, slope=1.0), torch.float16, 1), 1e-4, backend, 1e-3)


def test_split_pairs_and_unguarded_layers():
    check(arguments(8, 8, 4, 4, LayerOptions(True), torch.float32), 1e-4, "triton", split=True)
    options = LayerOptions(slope=0.0, instance_norm=False, guard=False)
    check(arguments(3, 16, 16, 16, options, torch.float16, 1, ["affine", "style", "noise"]), 1e-4, "triton")


@pytest.mark.parametrize("backend", ["reference", "triton"])
@given(STEPS, st.booleans(), st.booleans())
def test_to_rgb(backend, step, styled, normed):
    x = with_secant(Deferred(randn(2, 10, 5, 6).half(), randn(2, 2, 10) if styled else None, normed), step)
    weight, bias = randn(3, 10, 1, 1), randn(3)
    near, far = (to_rgb(y, weight, bias)[0] for y in (Deferred(x.raw.double(), x.affine, normed), far_point(x)))
    value, slope = to_rgb(x, weight, bias, backend=backend)[0].chunk(2, 1)
    assert relative_error(value, near) < 5e-6
    assert relative_error(slope * x.secant.step[:, None, None, None], far - near) < 5e-6


def test_a_secant_is_never_dropped_silently():
    x = with_secant(Deferred(randn(1, 2, 4, 4)), 1e-4)
    with pytest.raises(ValueError, match="cannot carry"):
        to_rgb(x, randn(3, 2, 1, 1), randn(3), uint8=True)
