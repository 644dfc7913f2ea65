"""The fused backward pass against float64 autograd."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stylegan_fast.models import taped
from stylegan_fast.models.guard import collecting_risks
from stylegan_kernels import use_backend
from tests.support import KERNEL_DEVICE, random_discriminator, relative_error, tiny_generator

PLAIN = {"styles": False, "noise": False, "const_input": False, "instance_norm": False}
GENERATORS = {
    "stylegan": {},
    "rosinality": {"bias_before_blur": True, "style_base": 0.5, "noise_per_block": True},
    "progressive": PLAIN | {"blur": False, "pixel_norm": True},
    "styled pixel norm": {"instance_norm": False, "pixel_norm": True},
    "wgan": PLAIN | {"blur": False, "slope": 0.0},
    "fading": {"lod": 0.25},
}
DISCRIMINATORS = {
    "stylegan": {},
    "pooled last": {"blur": False, "pool_last": True, "mbstd_features": 0},
    "fading": {"blur": False, "widen_first": True, "lod": 0.5},
}
# Backend, precision and limit. With a slope of one, no unit crosses a kink when float16 rounds it.
EXACT = [("reference", "float32", 2e-4), ("triton", "float32", 2e-4)]
HALF = [("reference", "float16", 1.5e-2), ("triton", "float16", 1.5e-2), ("cuda", "float16", 1.5e-2)]


@pytest.fixture(autouse=True)
def _without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def only_fused(monkeypatch):
    monkeypatch.setattr(taped, "_by_autograd", None)


def leaves(model, *inputs):
    model.requires_grad_(True)
    noises = [buffer.requires_grad_() for name, buffer in model.named_buffers() if name.endswith("noise_const")]
    return [*inputs, *model.parameters(), *noises]


def image_gradients(G, ws, upstream, **options):
    ws = ws.to(G.mapping.w_avg).requires_grad_()
    images = G.synthesis(ws, **{"noise_mode": "const"} | options)
    return torch.autograd.grad(images, leaves(G.synthesis, ws), upstream.to(images), allow_unused=True)


def penalty_gradients(D, images):
    scores, penalty = D.requires_grad_(True).scores_and_penalty(images)
    return penalty, *torch.autograd.grad(scores.sum() + penalty.sum(), leaves(D), allow_unused=True)


def assert_close(found, truths, limit):
    """A gradient that nearly cancels, as a bias's does before a norm, is judged by the size of the others."""
    assert [t is None for t in found] == [t is None for t in truths]
    pairs = [(a.cpu().double(), b.cpu()) for a, b in zip(found, truths, strict=True) if b is not None]
    typical = torch.stack([b.norm() for _, b in pairs]).median()
    errors = [((a - b).norm() / b.norm().clamp_min(typical)).item() for a, b in pairs]
    assert all(error < limit for error in errors), errors


def check_generator(G, backend, precision, limit, scale=1.0):
    ws, size = torch.randn(2, G.num_ws, G.w_dim), G.img_resolution
    upstream, G.precision = torch.randn(2, 3, size, size), precision
    truths = image_gradients(copy.deepcopy(G).double(), ws, upstream)
    with use_backend(backend):
        found = image_gradients(G.to(KERNEL_DEVICE), ws, upstream * scale)
    assert_close([None if t is None else t.double() / scale for t in found], truths, limit)


@pytest.mark.usefixtures("only_fused")
@pytest.mark.parametrize(
    ("kind", "backend", "precision", "limit"),
    [*[(kind, *EXACT[0]) for kind in GENERATORS], ("rosinality", *EXACT[1]), ("progressive", *EXACT[1])],
)
def test_generator_gradients(kind, backend, precision, limit):
    check_generator(tiny_generator(widths=(7, 5), **GENERATORS[kind]), backend, precision, limit)


@pytest.mark.usefixtures("only_fused", "with_extension")
@pytest.mark.parametrize(("backend", "precision", "limit"), [HALF[0], HALF[2]])
def test_float16_generator_gradients(backend, precision, limit):
    check_generator(tiny_generator(widths=(16, 16, 16), slope=1.0), backend, precision, limit)


@pytest.mark.usefixtures("only_fused")
@pytest.mark.parametrize("scale", [1e-25, 1e-8, 1e12])
@pytest.mark.parametrize("kind", ["stylegan", "progressive"])
def test_float16_holds_a_gradient_of_any_size(kind, scale):
    check_generator(tiny_generator(**GENERATORS[kind] | {"slope": 1.0}), "reference", "float16", 1.5e-2, scale)


@pytest.mark.usefixtures("only_fused")
def test_each_sample_has_its_own_unit():
    G, ws = tiny_generator(slope=1.0), torch.randn(3, 6, 8)
    upstream, G.precision = torch.randn(3, 3, 16, 16) * torch.tensor([1e-12, 1e6, 0]).view(3, 1, 1, 1), "float16"
    found, truth = (image_gradients(model, ws, upstream)[0] for model in (G, copy.deepcopy(G).double()))
    assert relative_error(found[:2], truth[:2]) < 5e-3
    assert not found[2].any()


@pytest.mark.usefixtures("only_fused")
@settings(max_examples=8)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_given_noise_gets_gradients(widths, batch, shared, seed):
    torch.manual_seed(seed)
    G, ws = tiny_generator(seed, widths=widths), torch.randn(batch, 2 * len(widths), 8)
    maps = [torch.randn(1 if shared else batch, 1, 4 << level, 4 << level) for level in range(len(widths))]
    upstream, found = torch.randn(batch, 3, *maps[-1].shape[2:]), []
    for model in (G, copy.deepcopy(G).double()):
        own = [m.to(model.mapping.w_avg).requires_grad_() for m in maps]
        images = model.synthesis(ws, noise=[m for m in own for _ in range(2)])  # each serves two layers
        found.append(torch.autograd.grad(images, own, upstream.to(images)))
    assert_close(*found, 1e-3)


@pytest.mark.usefixtures("only_fused")
@pytest.mark.parametrize(
    ("kind", "backend", "precision", "limit"),
    [*[(kind, *case) for kind in DISCRIMINATORS for case in (EXACT[0], HALF[0])], ("stylegan", *HALF[1])],
)
def test_discriminator_gradients_with_a_penalty(kind, backend, precision, limit):
    slope = 1.0 if precision == "float16" else 0.2
    D = random_discriminator(widths=(6, 5, 4), dense_width=8, slope=slope, **DISCRIMINATORS[kind])
    images, D.precision = torch.randn(2, 3, 16, 16), precision
    truths = penalty_gradients(copy.deepcopy(D).double(), images)
    with use_backend(backend):
        assert_close(penalty_gradients(D.to(KERNEL_DEVICE), images), truths, limit)


@pytest.mark.filterwarnings("ignore:.*could not hold most")
@pytest.mark.parametrize("size", [30.0, 1e6])
def test_a_sample_that_float16_cannot_hold_is_redone_and_spoils_no_gradient(size):
    G, ws, upstream = tiny_generator(slope=1.0), torch.randn(3, 6, 8), torch.randn(3, 3, 16, 16)
    G.synthesis.b16.conv0.affine.weight[:4, 0], G.synthesis.b16.conv0.affine.weight[4:, 0] = 0, 1
    ws[1, 4, 0], G.precision = 3 * size, "float16"  # a shift that drowns the map, or overflows
    found, truths = (image_gradients(model, ws, upstream) for model in (G, copy.deepcopy(G).double()))
    assert G.synthesis.executor.redone == 1
    assert_close(found[:1], truths[:1], 1.5e-2)
    assert all(t is None or t.isfinite().all() for t in found)


def test_a_gradient_that_overflows_is_redone():
    G = tiny_generator()
    G.synthesis.b16.torgb.weight.mul_(1e6)
    check_generator(G, "reference", "float16", 2e-4)


def test_higher_derivatives_and_batched_gradients_fall_back_on_autograd():
    def derivatives(G, D, ws):
        ws = ws.to(G.mapping.w_avg).requires_grad_()
        images = G.synthesis(ws, noise_mode="const")
        (first,) = torch.autograd.grad(D(images).sum(), ws, create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), ws, create_graph=True)
        third = torch.autograd.grad(second.square().sum(), ws, retain_graph=True)
        directions = torch.eye(2).to(ws)[..., None, None, None].expand(2, *images.shape)
        return first, second, *third, *torch.autograd.grad(images, ws, directions, is_grads_batched=True)

    # The deviation of two samples is nearly an absolute value, whose third derivative float32 cannot hold.
    D = random_discriminator(widths=(6, 5, 4), dense_width=8, mbstd_features=0)
    G, ws = tiny_generator(), torch.randn(2, 6, 8)
    truths = derivatives(copy.deepcopy(G).double(), copy.deepcopy(D).double(), ws)
    assert all(relative_error(a, b) < 1e-4 for a, b in zip(derivatives(G, D, ws), truths, strict=True))


def test_images_may_be_changed_in_place_and_the_maps_go_with_the_backward_pass():
    G, ws = tiny_generator(), torch.randn(2, 6, 8, requires_grad=True)
    images = G.synthesis(ws)
    node = images.grad_fn
    images.clamp_(-1, 1).sum().backward()
    assert ws.grad.any()
    with pytest.raises(RuntimeError, match="already been freed"):
        _ = node.saved_tensors


def test_a_kept_loss_does_not_keep_the_noise():
    G, maps = tiny_generator(), [torch.randn(2, 1, 4 << layer // 2, 4 << layer // 2) for layer in range(6)]
    loss, finest = G.synthesis(torch.randn(2, 6, 8, requires_grad=True), noise=maps).sum(), weakref.ref(maps[-1])
    del maps
    loss.backward()
    assert finest() is None


def test_the_backward_pass_keeps_the_forward_one_s_scope_on_another_thread():
    G, risks = tiny_generator(), []
    G.precision = "float16"
    with collecting_risks(risks):
        loss = G.synthesis(torch.randn(2, 6, 8, requires_grad=True)).sum()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loss.backward).result()
    assert [risk.shape for risk in risks] == [(2,), (2,)]
