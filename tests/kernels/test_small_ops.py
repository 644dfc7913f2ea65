import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from stylegan_kernels import Deferred, Weight, grouped_linear, seeded_noise, seeded_noises, to_rgb, to_uint8
from stylegan_kernels.noise.reference import philox, round_keys
from tests.support import KERNEL_DEVICE, relative_error

BACKENDS = pytest.mark.parametrize("backend", ["reference", "triton"])


def randn(*shape):
    return torch.randn(shape, device=KERNEL_DEVICE)


@pytest.mark.parametrize("library", [torch, np])
def test_philox_gives_the_published_answer(library):
    """Random123's known answer for a zero counter and key."""
    zero = library.zeros(1, dtype=library.int64)
    assert [word.item() for word in philox(round_keys(zero), zero)] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize(("batch", "size"), [(0, 3), (2, 300), (70, 33)])
def test_noise_drawn_in_pieces_equals_that_drawn_whole(batch, size):
    seeds = torch.randint(-(2**63), 2**63 - 1, (batch,))
    whole = torch.vmap(lambda seeds: seeded_noise(seeds, 5, size, size))(seeds[None])[0]
    torch.testing.assert_close(seeded_noise(seeds, 5, size, size), whole, rtol=0, atol=2e-6)


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=3), st.integers(0, 99), st.integers(1, 40))
def test_noise_depends_on_seed_layer_and_pixel_alone(seeds, layer, size):
    batch = seeded_noise(torch.tensor(seeds, device=KERNEL_DEVICE), layer, size, 37, backend="triton").cpu()
    for seed, noise in zip(seeds, batch, strict=True):
        alone = seeded_noise(torch.tensor([seed]), layer, size, 37, backend="reference")[0]
        torch.testing.assert_close(noise, alone, rtol=0, atol=1e-5)


def test_traced_noise_follows_its_seeds_and_their_device():
    first, second = torch.arange(4).chunk(2)
    with torch.device("meta"):
        traced = make_fx(lambda seeds: seeded_noise(seeds, 3, 8, 8))(first)
    torch.testing.assert_close(traced(second), seeded_noise(second, 3, 8, 8), rtol=0, atol=2e-6)


def test_noise_is_standard_normal_and_independent():
    maps = torch.cat([seeded_noise(torch.tensor([0, 1, 2**32]), layer, 512, 512) for layer in (0, 1)]).flatten(1)
    rows = torch.cat([maps, *(maps[:1].roll(shift, 1) for shift in (1, 2, 4, 512, 2**16, 2**17))])
    assert (torch.cov(rows) - torch.eye(len(rows))).abs().max() < 0.012
    quantiles = torch.special.ndtr(maps.flatten().sort().values)
    assert (quantiles - torch.linspace(0, 1, len(quantiles))).abs().max() < 0.002


@BACKENDS
@given(st.integers(1, 70), st.integers(1, 4), st.integers(1, 12), st.booleans(), st.booleans(), st.booleans())
def test_to_rgb(backend, channels, colours, size, half, styled, normed):
    torch.manual_seed(0)
    raw, affine = randn(2, channels, size, 9), randn(2, 2, channels) if styled else None
    x = Deferred(raw.half() if half else raw, affine, normed, randn(2, 3))
    weight, bias = Weight(randn(colours, channels, 1, 1), channels**-0.5), Weight(randn(colours), 0.1)
    truth = F.conv2d(x.activation().double(), weight.effective(torch.float64), bias.effective(torch.float64))
    images, risk = to_rgb(x, weight, bias, backend=backend)
    assert images.dtype == torch.float32
    assert relative_error(images, truth) < 5e-6
    assert torch.equal(risk, x.risk())
    levels = to_rgb(x, weight, bias, uint8=True, backend=backend)[0]
    assert (levels - (truth * 127.5 + 127.5).clamp(0, 255).permute(0, 2, 3, 1)).abs().max() < 0.501


def test_bytes_round_as_nvidias_tools_do():
    values = torch.tensor([-9, -1, -0.997, -0.996, 0, 0.996, 0.997, 1, 9]).view(1, 1, 1, -1)
    assert to_uint8(values).flatten().tolist() == [0, 0, 0, 1, 128, 254, 255, 255, 255]


@BACKENDS
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_a_pixel_that_is_not_finite_is_flagged(backend, value):
    x = randn(3, 5, 4, 4)
    x[1, 2, 3, 1] = value
    assert to_rgb(x, randn(3, 5, 1, 1), randn(3), uint8=True, backend=backend)[1].tolist() == [0, float("inf"), 0]


@BACKENDS
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=3),
    st.integers(1, 50),
    st.sampled_from([1, 3, 8, 17]),
    st.booleans(),
)
def test_grouped_linear(backend, widths, inputs, batch, biased):
    torch.manual_seed(0)
    x = randn(len(widths), batch, inputs).transpose(0, 1)
    weights = [Weight(randn(inputs, width), 1 + group, (1, 0)) for group, width in enumerate(widths)]
    biases = [Weight(randn(width), 0.5 + group) for group, width in enumerate(widths)] if biased else None
    for group, y in enumerate(grouped_linear(x, weights, biases, slope=0.2, backend=backend)):
        truth = x[:, group].double() @ weights[group].stored.double() * (1 + group)
        truth = F.leaky_relu(truth + (biases[group].stored * (0.5 + group) if biased else 0), 0.2)
        torch.testing.assert_close(y.double(), truth, rtol=1e-5, atol=2e-5)


@BACKENDS
@pytest.mark.parametrize(("batch", "inputs"), [(1, 512), (300, 129)])
def test_grouped_linear_takes_long_rows_and_large_batches(backend, batch, inputs):
    x, weight = randn(batch, 1, inputs), randn(6, inputs)
    assert relative_error(grouped_linear(x, [weight], backend=backend)[0], x[:, 0].double() @ weight.double().T) < 1e-6


def test_grouped_linear_ignores_a_process_wide_precision():
    x, weight = randn(64, 1, 256), randn(256, 256)
    torch.set_float32_matmul_precision("medium")
    try:
        y = grouped_linear(x, [weight], backend="reference")[0]
    finally:
        torch.set_float32_matmul_precision("highest")
    assert relative_error(y, x[:, 0].double() @ weight.double().T) < 1e-6


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9), st.integers(1, 9)), max_size=4))
def test_maps_drawn_together_equal_those_drawn_alone(maps):
    seeds = torch.tensor([3, 2**40])
    for together, one in zip(seeded_noises(seeds, maps), maps, strict=True):
        torch.testing.assert_close(together, seeded_noise(seeds, *one))


def test_to_rgb_maps_over_its_bias():
    x, weight, biases = randn(2, 5, 3, 3), randn(3, 5, 1, 1), randn(4, 3)
    mapped = torch.vmap(lambda bias: to_rgb(x, weight, bias)[0])(biases)
    torch.testing.assert_close(
        mapped, torch.stack([to_rgb(x, weight, bias, backend="reference")[0] for bias in biases])
    )


@BACKENDS
def test_numpy_s_numbers_are_taken_as_python_s(backend):
    seeds, x, matrix = torch.arange(2, device=KERNEL_DEVICE), randn(2, 1, 4), randn(3, 4)
    found = seeded_noise(seeds, *np.int32([3, 4, 4]), backend=backend)
    assert torch.equal(found, seeded_noise(seeds, 3, 4, 4, backend=backend))
    (found,) = grouped_linear(x, [Weight(matrix, np.float32(0.5))], backend=backend)
    assert torch.equal(found, grouped_linear(x, [Weight(matrix, 0.5)], backend=backend)[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_images_give_exact_bytes(dtype):
    images = torch.linspace(-1, 1, 1000).to(dtype).view(1, 1, 1, -1)
    assert torch.equal(to_uint8(images), to_uint8(images.double()))


def test_arguments_of_the_wrong_kind_are_named():
    x, weight = randn(1, 2, 4, 4), randn(3, 2, 1, 1)
    with pytest.raises(TypeError, match="expected a tensor or a Weight"):
        to_rgb(x, weight, None)
    with pytest.raises(ValueError, match="bias has one axis"):
        to_rgb(x, weight, Weight(randn(3), flip=True))
    with pytest.raises(ValueError, match="no outputs"):
        to_rgb(x, weight[:0], randn(0))
    with pytest.raises(TypeError, match="seeds is a list"):
        seeded_noise([0], 0, 4, 4)


def test_a_large_map_of_noise_is_the_same_on_any_number_of_threads(monkeypatch):
    seeds, maps = torch.tensor([-3, 2**40]), []
    for threads in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        maps.append(seeded_noise(seeds, 7, 1030, 1030, backend="reference"))
    torch.testing.assert_close(*maps, rtol=0, atol=2e-6)


def test_one_wide_image_has_the_colours_that_it_has_in_a_batch():
    x = Deferred(torch.randn(2, 3, 512, 5).permute(0, 3, 1, 2), torch.randn(2, 2, 5), pixel_norm=True)
    terms = torch.randn(3, 5, 1, 1), torch.randn(3)
    for each in (x, x._replace(affine=None)):
        torch.testing.assert_close(to_rgb(each.rows(slice(1)), *terms)[0], to_rgb(each, *terms)[0][:1])
