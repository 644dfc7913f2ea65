"""The networks under PyTorch's own tools, where one could go wrong with no sign."""

import copy

import pytest
import torch

from tests.perception.support import random_lpips
from tests.support import KERNEL_DEVICE, random_discriminator, relative_error, tiny_generator


def test_a_fused_optimiser_takes_the_gradients_of_weights_in_any_layout():
    G, z = tiny_generator().to(KERNEL_DEVICE, memory_format=torch.contiguous_format), torch.randn(2, 8)
    stepped = []
    for fused in (False, True):
        weights = list(copy.deepcopy(G).requires_grad_(True).parameters())
        tensors = dict(zip(dict(G.named_parameters()), weights, strict=True))
        loss = torch.func.functional_call(G, tensors, z, {"noise_mode": "const"}).square().mean()
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights, allow_unused=True), strict=True):
            weight.grad = gradient
        torch.optim.SGD(weights, 1, fused=fused).step()
        stepped.append(torch.nn.utils.parameters_to_vector(weights))
    torch.testing.assert_close(*stepped)


def test_an_exported_model_gives_the_gradient_or_refuses():
    G, z, options = tiny_generator(), torch.randn(2, 8, requires_grad=True), {"noise_mode": "const"}

    def gradient(model):
        return torch.autograd.grad(model(z, **options).square().sum() + z.sum(), z)[0]

    assert relative_error(gradient(torch.export.export(G, (z,), options).module()), gradient(G)) < 1e-4
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient(torch.export.export(G, (z.detach(),), options).module())


def test_autocast_leaves_the_penalty_alone():
    D, images = random_discriminator(widths=(8, 8, 4)), torch.randn(2, 3, 16, 16)
    with torch.autocast("cpu"):
        penalty = D.scores_and_penalty(images)[1]
    torch.testing.assert_close(penalty, D.scores_and_penalty(images)[1])


def test_psi_s_gradient_survives_a_later_move_of_the_mean():
    G, z, psi = tiny_generator().train(), torch.randn(2, 8), torch.tensor(0.5, requires_grad=True)
    moved = G.mapping(z, truncation_psi=psi)
    expected = (G.mapping(z, skip_w_avg_update=True) - G.mapping.w_avg).sum()
    G.mapping(z + 1)
    torch.testing.assert_close(torch.autograd.grad(moved.sum(), psi)[0], expected)


@pytest.mark.parametrize("spatial", [False, True])
def test_batched_gradients_of_lpips_between_near_images(spatial):
    distance, (a, change) = random_lpips(spatial=spatial).cpu(), torch.rand(2, 2, 3, 16, 16)

    def jacobian(**options):
        return torch.autograd.functional.jacobian(lambda x: distance(x, a + 1e-3 * change).sum((1, 2, 3)), a, **options)

    assert relative_error(jacobian(vectorize=True), jacobian()) < 1e-3


def test_a_trainable_model_exported_without_gradients_gives_plain_images():
    G, z, options = tiny_generator().requires_grad_(True), torch.randn(2, 8), {"noise_mode": "const"}
    with torch.no_grad():
        program = torch.export.export(G, (z,), options).module()
    assert not program(z, **options).requires_grad


def test_a_vectorised_jacobian_in_forward_mode():
    D, images = random_discriminator(widths=(4, 4)).double(), torch.randn(2, 3, 8, 8).double()
    jacobian = torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(D, images, vectorize=True, strategy="forward-mode"), jacobian(D, images))
