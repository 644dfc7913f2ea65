"""LPIPS against the textbook in float64. Most tests keep a few channels of each layer, to be quick."""

import copy
import functools
import inspect

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import stylegan_fast as sf
from benchmarks.plain_lpips import PlainLpips
from stylegan_fast.models import plan
from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.perception import comparison, unpaired
from stylegan_fast.perception.default_lpips import lpips_identity
from stylegan_kernels import use_backend
from tests.models.test_graphs import StandInRecorder
from tests.perception.support import random_lpips, random_vgg_file, real_lpips
from tests.support import KERNEL_DEVICE, relative_error

WIDTH = 12
pytestmark = pytest.mark.filterwarnings("ignore:stylegan-fast")


@pytest.fixture(scope="module")
def narrow():
    model = random_lpips()
    for parameter in model.kernels:
        part = parameter[:WIDTH, :WIDTH]
        parameter.data = part * (parameter.shape[1] / part.shape[1]) ** 0.5
    for parameter in (*model.biases, *model.channel_weights):
        parameter.data = parameter[:WIDTH].abs()
    return model


@pytest.fixture
def model(narrow):
    return copy.deepcopy(narrow)


@pytest.fixture(params=["paired", "unpaired"])
def route(request, monkeypatch):
    """The GPU's way and the CPU's."""
    if request.param == "paired":
        monkeypatch.setattr(unpaired, "suffices", lambda *_: False)


def images(*shape):
    return torch.rand(shape) * 2 - 1


def truth(model):
    return PlainLpips(model).double()


def gradients(function, *inputs, wanted=(0, 1)):
    """The result, then the gradients of a loss that weights its values unequally."""
    inputs = [x.detach().requires_grad_(index in wanted) for index, x in enumerate(inputs)]
    result = function(*inputs)
    loss = (result * torch.linspace(1, 2, result.numel(), device=result.device).view_as(result)).sum()
    return [result.detach(), *torch.autograd.grad(loss, [inputs[index] for index in wanted])]


def errors(function, textbook, *inputs, wanted=(0, 1)):
    expected = gradients(textbook, *[x.double() for x in inputs], wanted=wanted)
    results = gradients(function, *inputs, wanted=wanted)
    assert [result.shape for result in results] == [result.shape for result in expected]
    return [relative_error(result, true) for result, true in zip(results, expected, strict=True)]


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("wanted", [(0,), (1,), (0, 1)])
def test_values_and_gradients_at_any_size(narrow, wanted):
    @settings(max_examples=6)
    @given(st.integers(16, 37), st.integers(16, 37), st.sampled_from([(1, 1), (2, 2), (1, 3), (3, 1)]), st.booleans())
    def check(height, width, batches, grey):
        torch.manual_seed(0)
        a, b = images(batches[0], 1 if grey else 3, height, width), images(batches[1], 3, height, width)
        assert max(errors(narrow, truth(narrow), a, b, wanted=wanted)) < 1e-4

    check()


def test_full_width_on_small_images():
    """Wide layers on small maps take another way on a CPU."""
    model = random_lpips()
    assert max(errors(model, truth(model), images(2, 3, 16, 21), images(1, 3, 16, 21))) < 1e-4
    a, distance = images(2, 3, 16, 16), functools.partial(model, images(1, 3, 16, 16))
    batched, looped = (torch.autograd.functional.jacobian(distance, a, vectorize=at_once) for at_once in (True, False))
    assert relative_error(batched, looped) < 1e-4


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("spatial", [False, True])
def test_terms_and_maps(model, spatial):
    model.spatial, a, b = spatial, images(2, 3, 19, 24), images(2, 3, 19, 24)

    def ours(a, b):
        total, terms = model(a, b, retPerLayer=True)
        return torch.cat([total, *terms], 1)

    def textbook(a, b):
        maps = truth(model).maps(a, b)
        terms = [F.interpolate(m, (19, 24), mode="bilinear") if spatial else m.mean((2, 3), True) for m in maps]
        return torch.cat([sum(terms), *terms], 1)

    assert max(errors(ours, textbook, a, b)) < 1e-4
    torch.testing.assert_close(model(a, b), ours(a, b)[:, :1])


def test_ranges_types_and_shapes_give_one_distance(model):
    a, b = (images(1, 3, 16, 16).half().float() for _ in range(2))
    expected = model(a, b)
    with torch.autocast("cpu"):
        in_autocast = model(a, b)
    others = model((a + 1) / 2, (b + 1) / 2, normalize=True), model(a.half(), b.double()), model(a[0], b[0])
    for result in (in_autocast, *others, model(b, a), model.train()(a, b)):
        torch.testing.assert_close(result, expected)
    assert model(a[:0], b).shape == model(a, b[:0]).shape == (0, 1, 1, 1)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_identical_and_flat_images(model, precision):
    model.precision, a = precision, torch.cat([images(1, 3, 16, 16), torch.zeros(1, 3, 16, 16)])
    assert not any(result.any() for result in gradients(model, a, a.clone()))
    assert all(result.isfinite().all() for result in gradients(model, a, torch.ones_like(a)))
    assert model.executor.redone == 0


@pytest.mark.usefixtures("route")
def test_features_that_are_all_zero(model):
    model.biases[-1].fill_(-100)
    assert max(errors(model, truth(model), images(1, 3, 16, 16), images(1, 3, 16, 16))) < 1e-4


@pytest.mark.parametrize("size", [1.0, 1e-2, 1e-4, 1e-7])
def test_small_differences_keep_their_precision(model, size):
    a, difference = images(2, 3, 24, 24), size * images(2, 3, 24, 24)
    expected = truth(model)(a, a.double() + difference)[:, 0, 0]
    assert relative_error(model.of_difference(a, difference)[:, None], expected) < 1e-4
    assert max(errors(model, truth(model), a, a + difference)) < 1e-4
    assert relative_error(copy.deepcopy(model).double().of_difference(a, difference)[:, None], expected) < 1e-7
    model.precision = "float16"
    assert relative_error(model.of_difference(a, difference)[:, None], expected) < 3e-2
    assert model.executor.redone == 0


def test_gradient_of_a_difference(model):
    a, difference = images(2, 3, 16, 16), 1e-5 * images(2, 3, 16, 16)
    found = errors(
        lambda *x: model.of_difference(*x)[:, None],
        lambda a, d: truth(model)(a, a + d)[:, 0, 0],
        a,
        difference,
        wanted=(1,),
    )
    assert max(found) < 1e-4


@pytest.mark.parametrize("spatial", [False, True])
def test_float16_gradients_do_not_depend_on_the_size_of_the_loss(model, spatial):
    model.precision, model.spatial, a, b = "float16", spatial, images(1, 3, 16, 16), images(1, 3, 16, 16)
    small, large = (gradients(lambda a, b, s=s: model(a, b) * s, a, b)[1] / s for s in (2.0**-40, 2.0**40))
    assert torch.equal(small, large)
    assert model.executor.redone == 0


@pytest.mark.parametrize("case", ["bytes", "huge second image", "overflow", "overflow on the way back"])
def test_what_float16_cannot_hold_is_redone(model, case, monkeypatch):
    model.precision, a, b = "float16", images(2, 3, 16, 16), images(2, 3, 16, 16)
    if case == "bytes":
        a[1] = (a[1] + 1) * 127.5
    elif case == "huge second image":
        b[1] *= 1e5
    elif case == "overflow":
        model.kernels[5].mul_(1e6)
        a, b = a[1:], b[1:]
    else:
        monkeypatch.setattr(comparison, "LARGEST_PULL", 1e8)
        b[0] = a[0]
    results, expected = gradients(model, a, b), gradients(truth(model), a, b)
    assert model.executor.redone == 1
    assert relative_error(results[0][-1:], expected[0][-1:]) < 1e-4
    assert relative_error(results[2][-1:], expected[2][-1:]) < 1e-3


@pytest.mark.usefixtures("route")
def test_second_derivatives_and_tuned_weights(model):
    a, b = images(1, 3, 16, 16), images(1, 3, 16, 16)

    def slope_of(function):
        return lambda a, b: torch.autograd.grad(function(a, a + b).sum(), a, create_graph=True)[0]

    plain = truth(model).requires_grad_()
    assert max(errors(slope_of(model), slope_of(plain), a, b)) < 1e-3
    (model.requires_grad_()(a, b) + plain(a, b)).sum().backward()
    assert relative_error(model.kernels[0].grad[None], plain.stages[0][0].weight.grad[None]) < 1e-4


@pytest.mark.usefixtures("route")
def test_images_may_be_overwritten_before_the_backward_pass(model):
    a, b = images(1, 3, 16, 16).requires_grad_(), images(1, 3, 16, 16)
    expected, distance = gradients(model, a, b)[1], model(a, b)
    b.zero_()
    distance.backward()
    torch.testing.assert_close(a.grad, expected)


@pytest.mark.usefixtures("route")
def test_a_batch_is_divided_to_fit(model, monkeypatch):
    monkeypatch.setitem(plan.ACTIVATION_BUDGET, "cpu", 2 * WIDTH * 16 * 16)
    assert max(errors(model, truth(model), images(5, 3, 16, 16), images(5, 3, 16, 16))) < 1e-4


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("kept", [1, 6], ids=["images, as on a GPU", "features"])
def test_fixed_targets_give_the_distance_and_its_gradient(model, kept):
    a, b = images(2, 1, 16, 20).requires_grad_(), images(2, 1, 16, 20)
    expected = model(a, b).flatten()
    model.spatial = True
    with torch.autocast("cpu"):
        found = model.to_targets(a, model.prepare_targets(b)[:kept])
    torch.testing.assert_close(found, expected)
    assert relative_error(*(torch.autograd.grad(distance.sum(), a)[0] for distance in (found, expected))) < 1e-4


def test_on_the_kernels(model):
    model.to(KERNEL_DEVICE).precision = "float16"
    a, b = images(2, 1, 3, 17, 16).to(KERNEL_DEVICE)
    with use_backend("triton"):
        value, *slopes = errors(model, truth(model), a, b)
    assert value < 1e-3
    assert max(slopes) < 0.15  # rounding moves a few units across a kink
    assert model.executor.redone == 0


def test_a_graph_holds_the_distance_and_its_gradient(model, monkeypatch):
    if KERNEL_DEVICE == "cpu":
        monkeypatch.setattr(GraphCache, "recorder_type", StandInRecorder)
    model.to(KERNEL_DEVICE).precision = "float32"
    for _ in range(3):
        a = images(2, 3, 16, 16).to(KERNEL_DEVICE)
        assert max(errors(model, truth(model), a, a + 1e-3 * torch.randn_like(a))) < 1e-4
    assert len(model.executor.graphs) == 1
    assert len(model.double().executor.graphs) == 0


@pytest.mark.parametrize("spatial", [False, True])
def test_under_torch_compile(model, spatial):
    torch.compiler.reset()
    model.spatial, compiled = spatial, torch.compile(model, backend="aot_eager", fullgraph=True)
    assert max(errors(compiled, copy.deepcopy(model).double(), images(2, 3, 16, 20), images(2, 3, 16, 20))) < 1e-4


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (torch.zeros(2, 3, 15, 16), "in0 is 15x16 px; VGG needs at least 16x16"),
        (torch.zeros(2, 4, 16, 16), r"in0 has shape \[2, 4, 16, 16\]; expected"),
        (torch.zeros(2, 16, 16, 3), "expected"),
        (torch.zeros(2, 3, 17, 16), "sizes must be equal"),
        (torch.zeros(3, 3, 16, 16), "batches too"),
        (torch.zeros(2, 3, 16, 16, dtype=torch.uint8), "in0 is torch.uint8"),
        (torch.zeros(2, 3, 16, 16).numpy(), "in0 is a ndarray"),
        (torch.zeros(2, 3, 16, 16, device="meta"), "LPIPS is on the CPU"),
    ],
)
def test_bad_images(narrow, a, message):
    with pytest.raises(sf.InputError, match=message):
        narrow(a, torch.zeros(2, 3, 16, 16))


@pytest.mark.parametrize(
    "option",
    [
        {"net": "alex"},
        {"net": "squeeze"},
        {"version": "0.0"},
        {"pretrained": False},
        {"pretrained": "alex"},
        {"pnet_rand": True},
        {"pnet_tune": True},
        {"eval_mode": False},
        {"precision": "half"},
    ],
)
def test_options_that_cannot_be_honoured(option):
    with pytest.raises(sf.InputError, match=next(iter(option))):
        sf.LPIPS(**option, vgg_path=random_vgg_file())


def test_the_signatures_are_those_of_the_lpips_package():
    names = "pretrained net version lpips spatial pnet_rand pnet_tune use_dropout model_path eval_mode verbose"
    assert " ".join(inspect.signature(sf.LPIPS).parameters).startswith(names)
    assert " ".join(inspect.signature(sf.LPIPS.forward).parameters) == "self in0 in1 retPerLayer normalize"


def waves():
    ramp = torch.arange(2 * 2 * 3 * 40 * 33, dtype=torch.float64).view(2, 2, 3, 40, 33)
    return (ramp.square() / 5000).sin().float()


@pytest.mark.real_weights
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 1e-3)])
def test_real_weights_give_the_values_of_the_lpips_package(precision, tolerance):
    expected = torch.tensor([0.6324037, 0.5620110])  # from lpips 0.1.4
    model = real_lpips(precision).to(KERNEL_DEVICE)
    torch.testing.assert_close(model(*waves()).flatten().cpu(), expected, rtol=tolerance, atol=0)


@pytest.mark.real_weights
def test_real_weights_in_float16_on_near_images():
    model, generator = real_lpips("float16").to(KERNEL_DEVICE), sf.load_generator("demo", KERNEL_DEVICE)
    a = generator(torch.randn(1, generator.z_dim), noise_mode="const")
    value, slope = errors(model, truth(model), a, a + 1e-5 * torch.randn_like(a), wanted=(0,))
    assert value < 3e-2
    assert slope < 0.2
    assert model.executor.redone == 0


@pytest.mark.gpu
def test_full_width_on_a_gpu_beside_the_default_stream():
    model, stream = random_lpips().cuda(), torch.cuda.Stream()
    a, b = images(2, 3, 3, 131, 256).cuda()
    value, *slopes = errors(model, truth(model), a, b)
    assert value < 1e-3
    assert max(slopes) < 0.2
    expected = gradients(model, a, b)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        assert all(map(torch.equal, gradients(model, a, b), expected))


def test_stored_results_tell_vggs_apart_by_their_kernels_too():
    other = random_lpips()
    other.kernels[3].data[0] *= 2
    assert lpips_identity(random_lpips()) == lpips_identity(random_lpips().double()) != lpips_identity(other)


@pytest.mark.real_weights
def test_the_standard_vgg_keeps_the_name_that_stored_results_know_it_by():
    assert lpips_identity(real_lpips()) == "1b5825e2eae7"
