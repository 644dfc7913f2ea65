from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from stylegan_kernels import RISK_LIMIT, Deferred, Weight, downsample_layer, from_rgb
from tests.kernels.test_layer import TOLERANCE, randn
from tests.support import relative_error

BACKENDS = pytest.mark.parametrize("backend", ["reference", "triton"])
SLOPES = st.sampled_from([0.2, 0.5, 1.0])
STORAGE = st.sampled_from([torch.float16, torch.float32])


def weights(inputs, outputs, size=3):
    return Weight(randn(outputs, inputs, size, size), inputs**-0.5 / size), Weight(randn(outputs), 0.1)


def textbook(x, weight, bias, slope, blur=False, pool=False):
    """The layers as the paper describes them, in float64, sharing no code with the ops."""
    y = x.double()
    if blur:
        y = F.pad(y, (1, 1, 1, 1))
        y = (y[:, :, :-2] + 2 * y[:, :, 1:-1] + y[:, :, 2:]) / 4
        y = (y[..., :-2] + 2 * y[..., 1:-1] + y[..., 2:]) / 4
    y = F.conv2d(y, weight.stored.double() * weight.gain, padding="same")
    if pool:
        y = F.avg_pool2d(y, 2)
    return F.leaky_relu(y if bias is None else y + (bias.stored.double() * bias.gain).view(-1, 1, 1), slope)


def check(op, x, terms, truth, backend, **options):
    result, reference = (op(x, *terms, backend=name, **options) for name in (backend, "reference"))
    assert result.raw.shape == truth.shape
    assert relative_error(result.activation(), truth) < TOLERANCE[result.raw.dtype]
    torch.testing.assert_close(result.risk(), reference.risk(), rtol=3e-2, atol=1e-6)
    return result


def check_down(x, outputs, backend, blur=True, slope=0.2, biased=True, **options):
    real = x.activation() if isinstance(x, Deferred) else x
    weight, bias = weights(real.shape[1], outputs)
    terms = weight, bias if biased else None
    truth = textbook(real, *terms, slope, blur, pool=True)
    return check(downsample_layer, x, terms, truth, backend, blur=blur, slope=slope, **options)


@given(st.booleans(), SLOPES, st.booleans(), st.integers(2, 40), st.integers(2, 40), st.sampled_from([1, 3, 32]))
def test_downsampling_reference_is_the_textbook_layer(blur, slope, biased, height, width, band_rows):
    with mock.patch.multiple("stylegan_kernels.layer.reference_epilogue", BAND_VALUES=1, MIN_BAND_ROWS=band_rows):
        check_down(randn(2, 3, height, width).double(), 5, "reference", blur, slope, biased)


@settings(max_examples=30)
@given(
    st.booleans(),
    SLOPES,
    st.booleans(),
    STORAGE,
    st.sampled_from([(1, 3), (3, 5), (16, 32), (20, 9), (70, 18)]),
    st.sampled_from([(2, 2), (8, 8), (3, 7), (2, 19), (33, 34), (19, 2)]),
)
def test_downsampling_kernel_takes_any_shape_and_options(blur, slope, biased, dtype, channels, size):
    torch.manual_seed(0)
    check_down(randn(2, channels[0], *size).to(dtype), channels[1], "triton", blur, slope, biased)


def test_downsampling_kernel_with_large_tiles(monkeypatch):
    monkeypatch.setattr("stylegan_kernels.layer.triton.ENOUGH_PROGRAMS", 1)
    check_down(randn(1, 80, 32, 36).half(), 136, "triton")


@BACKENDS
def test_downsampling_applies_what_its_input_deferred(backend):
    x = Deferred(randn(2, 5, 6, 8).half(), randn(2, 2, 5), pixel_norm=True, risks=randn(2, 3).abs())
    assert check_down(x, 4, backend).risk().tolist() == pytest.approx(x.risk().tolist(), abs=0.01)


@BACKENDS
@settings(max_examples=15)
@given(SLOPES, STORAGE, st.integers(1, 6), st.sampled_from([2, 16, 21, 70]), st.integers(1, 25), st.integers(0, 2))
def test_from_rgb_takes_any_shape_and_layout(backend, slope, dtype, colours, outputs, size, layout):
    torch.manual_seed(0)
    images = randn(2, colours, size, size + 2)
    images = (images, images.contiguous(memory_format=torch.channels_last), images.half()[..., ::2])[layout]
    terms = weights(colours, outputs, 1)
    check(from_rgb, images, terms, textbook(images, *terms, slope), backend, slope=slope, dtype=dtype)


@BACKENDS
@pytest.mark.parametrize(("op", "size"), [(downsample_layer, 3), (from_rgb, 1)])
def test_declared_layout_is_applied_under_autocast(backend, op, size):
    x, (weight, bias) = randn(2, 3, 6, 6), weights(3, 5, size)
    declared = Weight(weight.stored.flip(2, 3).permute(2, 3, 1, 0).contiguous(), weight.gain, (3, 2, 0, 1), True)
    with torch.autocast(x.device.type):
        result = op(x, declared, bias, backend=backend)
    assert relative_error(result.raw, op(x, weight, bias, backend=backend).raw) < 1e-6


@BACKENDS
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about the overflow
@pytest.mark.parametrize(("op", "size"), [(downsample_layer, 3), (from_rgb, 1)])
@pytest.mark.parametrize("factor", [1e7, 1e-6, torch.nan])
def test_risk_flags_only_the_sample_that_float16_cannot_hold(backend, op, size, factor):
    x = randn(2, 4, 6, 6)
    x[1] *= factor
    risk = op(x, weights(4, 8, size)[0], dtype=torch.float16, backend=backend).risk()
    assert (risk <= RISK_LIMIT).tolist() == [True, False]


@pytest.mark.parametrize(("op", "size"), [(downsample_layer, 3), (from_rgb, 1)])
def test_first_and_second_derivatives(op, size):
    def layer(x, weight, bias):
        return op(x, Weight(weight, 0.5), bias).activation()

    shapes = [(2, 2, 4, 5), (3, 2, size, size), (3,)]
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(layer, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, tensors, fast_mode=True)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        (downsample_layer, [(2, 3, 1, 8), (4, 3, 3, 3)], "at least 2x2"),
        (downsample_layer, [(2, 3, 4, 4), (4, 3, 4, 4)], "weight has shape"),
        (downsample_layer, [(2, 3, 4, 4), (4, 3, 3, 3), (3,)], "bias has shape"),
        (from_rgb, [(2, 3, 4, 4), (4, 1, 1, 1)], "weight has shape"),
        (from_rgb, [(2, 3, 4, 4), (4, 3, 3, 3)], "weight has shape"),
        (from_rgb, [(3, 4, 4), (4, 3, 1, 1)], "x has shape"),
    ],
)
def test_wrong_shapes_never_reach_a_kernel(op, shapes, message):
    with pytest.raises(ValueError, match=message):
        op(*(randn(*shape) for shape in shapes), backend="triton")


@BACKENDS
def test_ops_are_nodes_of_a_compiled_graph(backend):
    def chain(images, first, second):
        x = from_rgb(images, first, backend=backend)
        return downsample_layer(x, second, dtype=torch.float16, backend=backend).activation()

    def record(graph, inputs):
        called.update(str(node.target) for node in graph.graph.nodes)
        return graph

    called, arguments = set(), (randn(2, 3, 6, 6), randn(4, 3, 1, 1), randn(5, 4, 3, 3))
    torch.compiler.reset()
    assert torch.equal(torch.compile(chain, fullgraph=True, backend=record)(*arguments), chain(*arguments))
    assert {"stylegan_kernels.from_rgb.default", "stylegan_kernels.downsample_layer.default"} <= called
