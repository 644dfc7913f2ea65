import copy

import pytest
import torch

import stylegan_fast as sf
from stylegan_fast.models import plan
from stylegan_fast.models.paired import carries_differences, image_difference
from stylegan_kernels import use_backend
from tests.models.test_precision import FAULTS, PROGRESSIVE
from tests.support import KERNEL_DEVICE, relative_error, tiny_generator

pytestmark = pytest.mark.filterwarnings("ignore:.*float16 could not hold", "ignore::RuntimeWarning")
CONFIGS = [{}, PROGRESSIVE, {"const_input": False}, {"pixel_norm": True}, {"lod": 1}, {"lod": 0.3}, {"img_channels": 1}]


def difference_error(G, precision, epsilon=1e-4, count=2, window=None):
    G = G.to(KERNEL_DEVICE)
    G.precision, exact, seeds = precision, copy.deepcopy(G).double(), range(count)
    ws, change = G.mapping(torch.randn(count, G.z_dim)), epsilon * G.mapping(torch.randn(count, G.z_dim))
    top, bottom, left, right = window or (0, None, 0, None)
    near, far = (exact.synthesis(w, noise_seeds=seeds)[..., top:bottom, left:right] for w in (ws, ws.double() + change))
    images, difference = image_difference(G.synthesis, ws, change, noise_seeds=seeds, window=window)
    assert relative_error(images, near) < 3e-3
    return relative_error(difference, far - near)


@pytest.mark.parametrize("config", CONFIGS, ids=str)
@pytest.mark.parametrize("epsilon", [1e-7, 1e-4, 1])
def test_float32_differences_are_precise_at_any_distance(config, epsilon):
    assert difference_error(tiny_generator(**config), "float32", epsilon, window=(3, 14, 2, 9)) < 1e-4


def test_dividing_the_batch(monkeypatch):
    monkeypatch.setitem(plan.ACTIVATION_BUDGET, KERNEL_DEVICE, 2200)
    assert difference_error(tiny_generator(), "float32", count=5) < 1e-4


@pytest.mark.parametrize("config", [{}, PROGRESSIVE], ids=["style", "progressive"])
def test_through_the_kernels(config):
    G = tiny_generator(**config)
    with use_backend("triton"):
        assert difference_error(G, "float16", count=1, window=(6, 14, 4, 12)) < 0.1
    assert G.synthesis.executor.redone == 0


@pytest.mark.parametrize("fault", [lambda G: None, *FAULTS])
def test_float16_slopes_survive_extreme_weights(fault):
    """A few units change sides of a kink, so one pair is only roughly right; the path length tests check the mean."""
    G = sf.load_generator("demo")
    fault(G)
    assert difference_error(G, "float16") < 0.15


def test_slopes_that_underflow_are_redone():
    G = tiny_generator(widths=(8, 8, 8, 8))
    for layer in G.synthesis.layers[1:]:
        layer.affine.weight *= 1e-7
    G.synthesis.b4.conv1.weight *= 1e-7  # the one large change of style is then all but lost
    G.synthesis.b4.conv1.noise_strength.fill_(1)
    assert difference_error(G, "float16", epsilon=1e-2) < 1e-3
    assert G.synthesis.executor.redone == 2


def test_equal_latents_differ_by_nothing():
    G = tiny_generator()
    ws = G.mapping(torch.randn(2, 8))
    assert not image_difference(G.synthesis, ws, 0 * ws)[1].any()


def test_a_hook_rules_out_carrying():
    G = tiny_generator()
    assert carries_differences(G.synthesis)
    G.synthesis.b8.conv0.affine.register_forward_hook(lambda *_: None)
    assert not carries_differences(G.synthesis)
