from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from stylegan_kernels import host_winograd
from stylegan_kernels.strict import conv2d
from tests.kernels.test_host_products import ORDERS, laid_out
from tests.support import random_generator, relative_error

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(host_winograd, "CHANNELS_A_THREAD", 1)  # whatever this machine has
    monkeypatch.setattr(host_winograd, "_fill", spy := mock.Mock(wraps=host_winograd._fill))
    return spy


@given(st.tuples(*[st.integers(1, 14)] * 4), st.integers(1, 300), st.booleans(), ORDERS, ORDERS)
def test_any_map_in_any_layout_and_pieces(shape, piece, transposed, map_order, kernel_order):
    x, kernel = laid_out(shape, map_order), laid_out([(5, shape[1]), (shape[1], 5)][transposed] + (3, 3), kernel_order)
    given = x.clone(), kernel.clone()
    with mock.patch.multiple(host_winograd, PIECE_VALUES=0, MIN_PIECE_PIXELS=piece):
        y = host_winograd.conv2d(x, kernel, transposed)
    truth = (F.conv_transpose2d if transposed else F.conv2d)(x.double(), kernel.double(), padding=1)
    assert y.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(y.double(), truth, rtol=0, atol=2e-5)
    assert all(map(torch.equal, given, (x, kernel)))


def test_it_rounds_less_than_twice_as_much_as_a_plain_convolution(calls):
    x, kernel, bias = laid_out((1, 256, 32, 32), (0, 2, 3, 1)).relu(), torch.randn(256, 256, 3, 3), torch.randn(256)
    truth = F.conv2d(x.double(), kernel.double(), bias.double(), padding=1)
    plain = relative_error(F.conv2d(x, kernel, bias, padding=1), truth)
    assert relative_error(conv2d(x, kernel, bias, padding=1), truth) < 2 * plain
    assert calls.call_count == 1


def test_a_sample_that_is_not_finite_spoils_no_other():
    x, kernel = torch.randn(3, 4, 6, 6), torch.randn(4, 4, 3, 3)
    x[1] = torch.nan
    assert host_winograd.conv2d(x, kernel, False)[::2].isfinite().all()


def test_a_replayed_model_follows_its_weights_and_gives_the_true_gradient(calls):
    G, z = random_generator(widths=(8, 8, 256, 256), z_dim=8, mapping_widths=(8,)), torch.randn(1, 8)
    for _ in range(3):
        G.synthesis.b32.conv1.weight.data.add_(torch.randn(256, 256, 3, 3))
        found = G(z, noise_mode="const")
    assert (calls.call_count, len(G.synthesis.executor.graphs)) == (2, 1)
    assert next(iter(G.synthesis.executor.graphs._graphs.values())).transcript is not None
    (gradient,) = torch.autograd.grad(G(z.requires_grad_(), noise_mode="const").square().sum(), z)
    assert calls.call_count == 4
    truth = G.double()(z, noise_mode="const")
    assert relative_error(found, truth) < 1e-5
    assert relative_error(gradient, torch.autograd.grad(truth.square().sum(), z)[0]) < 1e-3
