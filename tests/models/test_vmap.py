"""`torch.func.vmap` over whatever a network takes gives what a loop gives."""

import pytest
import torch
from torch.func import functional_call, grad, vmap

from tests.perception.support import random_lpips
from tests.support import random_discriminator, tiny_generator

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")

PROGRESSIVE = {"mapping_widths": (), "const_input": False, "styles": False, "pixel_norm": True, "instance_norm": False}
NETWORKS = {
    "StyleGAN": (tiny_generator, (2, 8), {"noise_mode": "const"}),
    "Progressive GAN": (lambda: tiny_generator(**PROGRESSIVE), (2, 8), {"noise_mode": "const"}),
    "discriminator": (lambda: random_discriminator(widths=(8, 8, 4)), (2, 3, 16, 16), {}),
}


@pytest.fixture(params=NETWORKS)
def subject(request):
    """Its tensors, a function of any of them and an input, and three inputs."""
    make, shape, options = NETWORKS[request.param]
    network = make().double()

    def run(tensors, x):
        return functional_call(network, tensors, x, options)

    return network.state_dict(), run, torch.randn(3, *shape, dtype=torch.float64)


def assert_maps_as_a_loop(function, batch):
    torch.testing.assert_close(vmap(function)(batch), torch.stack([function(one) for one in batch]))


def test_over_inputs(subject):
    _, run, inputs = subject
    assert_maps_as_a_loop(lambda x: run({}, x), inputs)


def test_over_each_weight_alone(subject):
    tensors, run, inputs = subject
    for name, tensor in tensors.items():
        assert_maps_as_a_loop(lambda own, name=name: run({name: own}, inputs[0]), torch.stack([tensor, 2 * tensor]))


def test_gradients_of_each_sample(subject):
    tensors, run, inputs = subject
    gradients = grad(lambda tensors, x: run(tensors, x).square().sum())
    assert_maps_as_a_loop(lambda x: torch.cat([one.flatten() for one in gradients(tensors, x).values()]), inputs)


def test_over_noise_seeds():
    G, z = tiny_generator(), torch.randn(2, 8)
    assert_maps_as_a_loop(lambda seeds: G(z, noise_seeds=seeds), torch.arange(6).view(3, 2))


def test_over_either_image_of_lpips():
    distance, images = random_lpips().cpu().double(), torch.rand(3, 1, 3, 16, 16, dtype=torch.float64)
    assert_maps_as_a_loop(lambda a: distance(a, images[0] / 2), images)
    plain = torch.autograd.functional.jacobian(lambda b: distance(images[0] / 2, b).sum(), images[:, 0])
    torch.testing.assert_close(vmap(grad(lambda b: distance(images[0] / 2, b).sum()))(images)[:, 0], plain)


def test_a_gradient_of_lpips_that_is_not_mapped_is_backwards_even_where_pools_tie():
    distance, (a, b) = random_lpips().cpu(), torch.rand(2, 1, 3, 32, 32)
    b[:, :, :20] = 1
    plain = torch.autograd.functional.jacobian(lambda b: distance(a, b).sum(), b)
    torch.testing.assert_close(grad(lambda b: distance(a, b).sum())(b), plain)
