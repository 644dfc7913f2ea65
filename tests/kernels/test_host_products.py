from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from stylegan_kernels import host_products
from stylegan_kernels.strict import conv2d, linear
from tests.support import relative_error

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")

ORDERS = st.permutations(range(4))


@pytest.fixture(autouse=True, params=["oneDNN", "MKL"], scope="module")
def library(request):
    with mock.patch.object(host_products, "ONEDNN_IS_FASTER", request.param == "oneDNN"):
        yield


def laid_out(shape, order):
    return torch.randn([shape[axis] for axis in order]).movedim((0, 1, 2, 3), order)


@given(st.tuples(*[st.integers(1, 3)] * 3), st.sampled_from([(1, 1), (2, 0)]), st.booleans(), ORDERS, ORDERS)
def test_a_small_map_is_convolved_in_any_layout(sizes, geometry, transposed, map_order, kernel_order):
    (batch, height, width), (stride, padding) = sizes, geometry
    factor = 1 if transposed else stride
    kernel, bias = laid_out((180, 170, 3, 3), kernel_order), torch.randn(170 if transposed else 180)
    x = laid_out((batch, 180 if transposed else 170, factor * height + factor - 1, factor * (width + 1) - 1), map_order)
    assert host_products.suits_conv2d(x, kernel, stride, transposed)
    y = conv2d(x, kernel, bias, stride=stride, padding=padding, transposed=transposed)
    truth = (F.conv_transpose2d if transposed else F.conv2d)(
        x.double(), kernel.double(), bias.double(), stride, padding
    )
    assert y.shape == truth.shape
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert relative_error(y, truth) < 1e-6


@given(st.integers(1, 20), st.sampled_from(["plain", "transposed", "strided", "repeated"]), st.booleans())
def test_a_wide_product_reads_any_strides(rows, layout, biased):
    def values(height, width):
        return {
            "plain": torch.randn(height, width),
            "transposed": torch.randn(width, height).T,
            "strided": torch.randn(height, 2, width)[:, 1],
            "repeated": torch.randn(width).expand(height, -1),
        }[layout]

    x, matrix, bias = values(rows, 500), values(600, 500), torch.randn(600) if biased else None
    assert host_products.suits_linear(x, matrix) == host_products.ONEDNN_IS_FASTER
    truth = 0.5 * x.double() @ matrix.double().T + (3 * bias if biased else 0)
    assert (linear(x, matrix, 0.5, bias, 3.0) - truth).abs().max() < 1e-4


def test_a_process_wide_precision_does_not_round_a_small_map():
    x, kernel = torch.randn(1, 256, 4, 4), torch.randn(256, 256, 3, 3)
    torch.set_float32_matmul_precision("medium")
    try:
        y = conv2d(x, kernel, padding=1)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert relative_error(y, F.conv2d(x.double(), kernel.double(), padding=1)) < 1e-6


def test_a_traced_convolution_keeps_its_derivative():
    x, kernel = torch.randn(1, 256, 4, 4), torch.randn(256, 256, 3, 3)
    traced = make_fx(lambda x: conv2d(x, kernel, padding=1))(x)
    x.requires_grad_()
    found, truth = (torch.autograd.grad(y.sum(), x)[0] for y in (traced(x), F.conv2d(x, kernel, padding=1)))
    assert relative_error(found, truth) < 1e-6
