from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stylegan_kernels import RISK_LIMIT, BackendError, Deferred, LayerOptions, Weight, synthesis_layer
from stylegan_kernels.deferred import RISK_GROWTH
from stylegan_kernels.layer.op import THIN_LAYERS
from tests.support import KERNEL_DEVICE, relative_error

TOLERANCE = {torch.float64: 1e-12, torch.float32: 5e-6, torch.float16: 1e-3}
OPTIONS = st.builds(
    LayerOptions,
    blur=st.booleans(),
    bias_before_blur=st.booleans(),
    slope=st.sampled_from([0.2, 0.5, 1.0]),
    pixel_norm=st.just(False),
    instance_norm=st.booleans(),
    epsilon=st.sampled_from([1e-8, 1e-2]),
    style_base=st.sampled_from([0.0, 1.0]),
)
ABSENT = st.sets(st.sampled_from(["affine", "bias", "style", "noise"]))


def randn(*shape):
    return torch.randn(shape).to(KERNEL_DEVICE)  # the same values on any device


def arguments(inputs, outputs, height, width, options, dtype, batch=2, absent=(), pixel_norm=False, shared_noise=False):
    factor = 1 + options.upsample
    affine = None if "affine" in absent else randn(batch, 2, inputs)
    chosen = {
        "x": Deferred(randn(batch, inputs, height, width).to(dtype), affine, pixel_norm),
        "weight": Weight(randn(outputs, inputs, 3, 3), (9 * inputs) ** -0.5),
        "bias": Weight(randn(outputs), 0.3),
        "style": randn(batch, 2 * outputs) / 2,
        "noise": randn(1 if shared_noise else batch, 1, factor * height, factor * width),
        "noise_strength": Weight(randn(outputs), 0.4),
    }
    return chosen | {name: None for name in absent if name != "affine"} | {"options": options}


def textbook(x, weight, bias, style, noise, noise_strength, options):
    """The layer as the paper describes it, in float64, sharing no code with the op."""

    def normalise(y):
        return y / (y.square().mean(1, keepdim=True) + 1e-8).sqrt()

    def per_channel(vector):
        return 0 if vector is None else (vector.stored.double() * vector.gain).view(-1, 1, 1)

    y = normalise(x.raw.double()) if x.pixel_norm else x.raw.double()
    if x.affine is not None:
        y = y * x.affine[:, 0, :, None, None] + x.affine[:, 1, :, None, None]
    if options.upsample:
        y = y.repeat_interleave(2, 2).repeat_interleave(2, 3)
    if weight is not None:
        y = F.conv2d(y, weight.stored.double() * weight.gain, padding=1)
    y = y + per_channel(bias) * options.bias_before_blur
    if options.upsample and options.blur:
        y = F.pad(y, (1, 1, 1, 1))
        y = (y[:, :, :-2] + 2 * y[:, :, 1:-1] + y[:, :, 2:]) / 4
        y = (y[..., :-2] + 2 * y[..., 1:-1] + y[..., 2:]) / 4
    y = y + per_channel(bias) * (not options.bias_before_blur)
    if noise is not None:
        y = y + noise * per_channel(noise_strength)
    y = F.leaky_relu(y, options.slope)
    if options.pixel_norm:
        y = normalise(y)
    if options.instance_norm:
        y = (y - y.mean((2, 3), keepdim=True)) / (y.var((2, 3), correction=0, keepdim=True) + options.epsilon).sqrt()
    if style is not None:
        scale, shift = style.double()[..., None, None].chunk(2, 1)
        y = y * (scale + options.style_base) + shift
    return y


def check(given, backend, **settings):
    result = synthesis_layer(**given, backend=backend, **settings)
    error = relative_error(result.activation(), textbook(**given))
    assert error < TOLERANCE[result.raw.dtype]
    reference = synthesis_layer(**given, backend="reference", **settings)
    torch.testing.assert_close(result.risk(), reference.risk(), rtol=1e-2, atol=1e-6)
    return result


@pytest.fixture(params=["reference", "triton", "cuda"])
def backend(request):
    if request.param == "cuda":
        request.getfixturevalue("with_extension")
    return request.param


@given(OPTIONS, st.booleans(), st.booleans(), st.booleans(), ABSENT, st.integers(2, 40), st.integers(2, 40))
def test_reference_is_the_textbook_layer(options, upsample, norm_in, norm_out, absent, height, width):
    options = options._replace(upsample=upsample, pixel_norm=norm_out)
    given = arguments(3, 5, height, width, options, torch.float64, absent=absent, pixel_norm=norm_in)
    check(given, "reference")


@given(OPTIONS, st.booleans(), st.booleans(), ABSENT, st.integers(1, 4), st.integers(9, 14), st.integers(1, 3))
def test_bands_meet_without_seams(options, upsample, norm, absent, band_rows, height, batch):
    options = options._replace(upsample=upsample, pixel_norm=norm)
    with mock.patch.multiple("stylegan_kernels.layer.reference_epilogue", BAND_VALUES=1, MIN_BAND_ROWS=band_rows):
        check(arguments(3, 5, height, 5, options, torch.float64, batch, absent, norm), "reference")


@pytest.mark.parametrize("most", [0, 2**20])
def test_pools_and_convolutions_blur_alike(most, monkeypatch):
    monkeypatch.setattr("stylegan_kernels.layer.reference.MAX_POOLED_VALUES", most)
    check(arguments(3, 5, 4, 7, LayerOptions(upsample=True), torch.float64), "reference")


@settings(max_examples=30)
@given(
    OPTIONS,
    st.booleans(),
    st.booleans(),
    st.booleans(),
    ABSENT,
    st.sampled_from([torch.float16, torch.float32]),
    st.data(),
)
def test_triton_takes_any_shape_and_options(options, upsample, norm, shared, absent, dtype, data):
    torch.manual_seed(0)
    inputs, outputs = data.draw(st.sampled_from([(1, 1), (3, 5), (16, 16), (20, 9), (70, 18)]))
    height, width = data.draw(st.sampled_from([(4, 4), (3, 7), (1, 19), (13, 20), (19, 1)]))
    options = options._replace(upsample=upsample, pixel_norm=norm and not options.instance_norm)
    check(arguments(inputs, outputs, height, width, options, dtype, 2, absent, norm, shared), "triton")


@pytest.mark.parametrize(("upsample", "inputs", "outputs"), [(False, 80, 136), (True, 136, 72)])
def test_triton_large_tiles(upsample, inputs, outputs, monkeypatch):
    monkeypatch.setattr("stylegan_kernels.layer.triton.ENOUGH_PROGRAMS", 1)
    check(arguments(inputs, outputs, 15, 18, LayerOptions(upsample), torch.float16, batch=1), "triton")


@pytest.mark.parametrize(("upsample", "inputs", "outputs"), THIN_LAYERS)
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(OPTIONS, st.booleans(), st.booleans(), ABSENT, st.sampled_from([(5, 3), (1, 9), (16, 14), (9, 17), (17, 29)]))
def test_cuda_takes_any_options(with_extension, upsample, inputs, outputs, options, norm, shared, absent, size):
    torch.manual_seed(0)
    options = options._replace(upsample=upsample)
    check(arguments(inputs, outputs, *size, options, torch.float16, 2, absent, norm, shared), "cuda")


@pytest.mark.parametrize(("upsample", "inputs", "outputs"), THIN_LAYERS)
@pytest.mark.parametrize(("height", "width", "blur"), [(35, 34, True), (16, 28, True), (17, 29, False)])
def test_cuda_tiles_meet_without_seams(with_extension, upsample, inputs, outputs, height, width, blur):
    """Patches that are clear of the edges take their own code. These sizes have some, or just miss having one."""
    options = LayerOptions(upsample, blur, bias_before_blur=True)
    given = arguments(inputs, outputs, height, width, options, torch.float16, batch=1)
    assert (check(given, "cuda").activation() - textbook(**given)).abs().max() < 0.02


@pytest.mark.parametrize("backend", ["reference", "triton"])
def test_layer_without_a_weight_leaves_its_input_alone(backend):
    given = arguments(6, 6, 4, 4, LayerOptions(), torch.float32, absent=["weight", "affine"])
    given["x"] = Deferred(given["x"].raw.contiguous(memory_format=torch.channels_last))
    before = given["x"].raw.clone()
    check(given, backend)
    assert torch.equal(given["x"].raw, before)


@pytest.mark.parametrize("upsample", [False, True])
def test_split_products_are_nearly_float32(upsample):
    given = arguments(24, 16, 4, 4, LayerOptions(upsample), torch.float32)
    assert check(given, "triton", split=True).risk().min() > 0


@pytest.mark.parametrize("upsample", [False, True])
def test_declared_layout_is_applied(backend, upsample):
    given = arguments(32, 16 if upsample else 32, 4, 5, LayerOptions(upsample), torch.float16)
    plain = synthesis_layer(**given, backend=backend)
    weight = given["weight"]
    stored = weight.stored.flip(2, 3).permute(2, 3, 1, 0).contiguous()
    declared = synthesis_layer(**given | {"weight": Weight(stored, weight.gain, (3, 2, 0, 1), True)}, backend=backend)
    assert relative_error(declared.raw, plain.raw) < 1e-4


def test_arguments_of_other_types_and_strides(backend):
    given = arguments(16, 16, 6, 6, LayerOptions(), torch.float16)
    unaligned = randn(2 * 6 * 6 * 16 + 1).half()[1:].view(2, 6, 6, 16).permute(0, 3, 1, 2)
    given["x"] = Deferred(unaligned, randn(16, 2, 2).half().permute(2, 1, 0))
    given["noise"], given["style"] = randn(2, 1, 6, 12).bfloat16()[..., ::2], randn(32, 2).T
    given["bias"], given["weight"] = Weight(randn(1, 16, 1, 1).half()), Weight(randn(16, 16, 3, 3).half(), 0.1)
    with torch.autocast(KERNEL_DEVICE):
        check(given, backend)


@pytest.mark.parametrize("upsample", [False, True])
def test_variance_survives_a_large_mean(backend, upsample):
    given = arguments(32, 16 if upsample else 32, 17, 18, LayerOptions(upsample), torch.float16, 1, ["style"])
    given["bias"] = Weight(torch.full_like(given["bias"].stored, 2000))
    result = synthesis_layer(**given, backend=backend)
    deviation = result.raw.double().std((2, 3), correction=0)
    torch.testing.assert_close(result.affine[:, 0].double(), 1 / deviation, rtol=1e-4, atol=0)
    assert result.risk().min() > RISK_LIMIT


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about the overflow
@pytest.mark.parametrize("instance_norm", [False, True])
@pytest.mark.parametrize("fault", ["input", "output", "underflow"])
def test_risk_flags_only_the_sample_that_float16_cannot_hold(backend, fault, instance_norm):
    given = arguments(16, 16, 5, 5, LayerOptions(instance_norm=instance_norm), torch.float16, absent=["bias"])
    if fault == "output":
        given["noise"][1, 0, 2, 2] = 1e7
    else:
        given["x"].affine[1] *= 1e6 if fault == "input" else 1e-6
        given["noise"][1] = 0
    assert (synthesis_layer(**given, backend=backend).risk() <= RISK_LIMIT).tolist() == [True, False]


def test_risk_adds_up_and_results_repeat(backend):
    given = arguments(16, 16, 5, 5, LayerOptions(), torch.float16)
    first = synthesis_layer(**given, backend=backend)
    given["x"] = given["x"]._replace(risks=torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=KERNEL_DEVICE))
    second = synthesis_layer(**given, backend=backend)
    assert torch.equal(first.activation(), second.activation())
    assert (second.risk() - first.risk()).tolist() == pytest.approx([3 * RISK_GROWTH, 7 * RISK_GROWTH])


@pytest.mark.parametrize("upsample", [False, True])
def test_first_and_second_derivatives(upsample):
    def layer(x, affine, weight, bias, style, noise, strength):
        options = LayerOptions(upsample, bias_before_blur=True)
        return synthesis_layer(
            Deferred(x, affine), Weight(weight, 0.5), bias, style, noise, strength, options
        ).activation()

    size = 4 if upsample else 2
    shapes = [(1, 2, 2, 2), (1, 2, 2), (2, 2, 3, 3), (2,), (1, 4), (1, 1, size, size), (2,)]
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(layer, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, tensors, fast_mode=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": (4, 5, 3, 3)}, "weight has shape"),
        ({"weight": (4, 3, 1, 1)}, "weight has shape"),
        ({"bias": (5,)}, "bias has shape"),
        ({"style": (2, 4)}, "style has shape"),
        ({"noise": (2, 1, 8, 8)}, "noise has shape"),
        ({"noise": (3, 1, 4, 4)}, "noise has shape"),
        ({"noise_strength": None}, "needs a noise_strength"),
    ],
)
def test_wrong_shapes_never_reach_a_kernel(change, message):
    given = arguments(3, 4, 4, 4, LayerOptions(), torch.float32)
    with pytest.raises(ValueError, match=message):
        synthesis_layer(**given | {name: shape and randn(*shape) for name, shape in change.items()}, backend="triton")


def test_cuda_refuses_other_widths(with_extension):
    with pytest.raises(BackendError, match="no kernel for these widths"):
        synthesis_layer(**arguments(8, 8, 4, 4, LayerOptions(), torch.float16), backend="cuda")


def test_empty_batch():
    result = synthesis_layer(**arguments(3, 4, 4, 4, LayerOptions(True), torch.float32, batch=0))
    assert result.activation().shape == (0, 4, 8, 8)


@pytest.mark.parametrize("backend", ["reference", "triton"])
def test_a_channel_that_a_relu_silences_is_no_risk(backend):
    x = torch.randn(1, 4, 8, 8, device=KERNEL_DEVICE).half()
    x[:, :2] = -1
    relu = LayerOptions(slope=0.0, instance_norm=False)
    assert synthesis_layer(x, None, options=relu, backend=backend).risk() < 1
    assert synthesis_layer(x * 1e-5, None, options=relu, backend=backend).risk() > RISK_LIMIT


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("upsample", [False, True])
def test_a_small_layer_is_sliced_by_its_inputs(upsample, dtype):
    """Three slices, of which the last is partly empty."""
    check(arguments(203, 16, 3, 4, LayerOptions(upsample), dtype), "triton")
