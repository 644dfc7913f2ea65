"""float16 must give images within 3e-3 of float64, whatever the weights do."""

import copy

import pytest
import torch

import stylegan_fast as sf
from stylegan_kernels import use_backend
from tests.support import KERNEL_DEVICE, random_generator, relative_error, tiny_generator

pytestmark = pytest.mark.filterwarnings("ignore:.*float16 could not hold", "ignore::RuntimeWarning")
PROGRESSIVE = {"styles": False, "noise": False, "blur": False, "const_input": False}
PROGRESSIVE |= {"pixel_norm": True, "instance_norm": False}


def error(G, ws, precision="float16"):
    G.precision = precision
    truth = copy.deepcopy(G).double().synthesis(ws, noise_mode="const")
    images = G.synthesis(ws, noise_mode="const")
    assert (images.dtype, truth.dtype) == (torch.float32, torch.float64)
    return relative_error(images, truth)


def latents(G, count):
    return G.mapping(torch.randn(count, G.z_dim))


def spike(G):
    G.synthesis.b32.conv0.noise_const[9, 9] = 1000 / G.synthesis.b32.conv0.noise_strength.abs().max()


def large_mean(G):
    G.synthesis.b16.conv1.bias[3] = 100


def large_means(G):
    G.synthesis.b32.conv0.bias += 100


def overflowing_styles(G):
    G.synthesis.b16.conv0.affine.bias += 1e5


def vanishing_activations(G):
    layer = G.synthesis.b32.conv0
    for parameter in (layer.weight, layer.bias, layer.noise_strength):
        parameter *= 1e-5


FAULTS = [spike, large_mean, large_means, overflowing_styles, vanishing_activations]


def test_trained_model_needs_no_redo():
    G = sf.load_generator("demo", KERNEL_DEVICE)
    assert 1e-4 < error(G, latents(G, 16)) < 3e-3
    assert G.synthesis.executor.redone == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_trained_model_with_extreme_weights(fault):
    G = sf.load_generator("demo", KERNEL_DEVICE)
    fault(G)
    assert error(G, latents(G, 4)) < 3e-3


def test_untrained_model_needs_no_redo():
    """Its first map is constant, which would be hopeless in float16."""
    G = sf.Generator(sf.GeneratorConfig(widths=(32, 32, 16, 16))).requires_grad_(False).to(KERNEL_DEVICE)
    G.precision = "float16"
    assert G(torch.randn(2, 512)).isfinite().all()
    assert G.synthesis.executor.redone == 0


def test_full_size_model():
    G = random_generator().to(KERNEL_DEVICE)
    ws = latents(G, 1)
    truth, G.precision = G.synthesis(ws, "const", force_fp32=True), "float16"
    assert relative_error(G.synthesis(ws, "const"), truth) < 3e-3
    assert G.synthesis.executor.redone == 0


@pytest.mark.parametrize("config", [{}, PROGRESSIVE], ids=["style", "progressive"])
@pytest.mark.parametrize(("backend", "precision", "limit"), [("cuda", "float16", 3e-3), ("triton", "float32", 1e-5)])
def test_whole_model_through_the_kernels(with_extension, config, backend, precision, limit):
    G = tiny_generator(widths=(16, 32, 32, 16), **config).to(KERNEL_DEVICE)
    with use_backend(backend):
        assert error(G, latents(G, 1), precision) < limit
    assert G.synthesis.executor.redone == 0


@pytest.mark.parametrize("fault", [large_means, overflowing_styles])
def test_kernels_redo_what_float16_cannot_hold(fault):
    G = tiny_generator(widths=(4, 4, 4, 4)).to(KERNEL_DEVICE)
    fault(G)
    with use_backend("triton"):
        assert error(G, latents(G, 1)) < 3e-3
    assert G.synthesis.executor.redone == 1


def test_only_the_bad_sample_is_redone_and_it_keeps_its_noise():
    G = tiny_generator(widths=(8, 8, 8, 8)).to(KERNEL_DEVICE)
    ws = latents(G, 3)
    ws[1, 5] *= 1e6
    truth, G.precision = copy.deepcopy(G).double().synthesis(ws, noise_seeds=[5, 6, 7]), "float16"
    assert relative_error(G.synthesis(ws, noise_seeds=[5, 6, 7], force_fp32=True), truth) < 3e-3
    assert relative_error(G.synthesis(ws, noise_seeds=[5, 6, 7]), truth) < 3e-3
    assert G.synthesis.executor.redone == 1


@pytest.mark.parametrize("precision", ["float16", "float32"])
@pytest.mark.parametrize("lod", [0, 0.5])
def test_nan_never_becomes_a_black_image(precision, lod):
    G = tiny_generator().to(KERNEL_DEVICE)
    G.precision, z = precision, torch.randn(3, G.z_dim)
    z[2, 0] = torch.nan
    with pytest.raises(sf.NonFiniteImageError, match="image 2"):
        G(z, uint8=True, lod=lod)
