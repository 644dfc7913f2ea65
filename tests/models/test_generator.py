import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast.models import executor, plan
from stylegan_kernels import to_uint8
from tests.support import KERNEL_DEVICE, relative_error, tiny_generator


@pytest.fixture
def G():
    G = tiny_generator().to(KERNEL_DEVICE)
    G.precision = "float32"
    return G


@pytest.fixture
def z():
    return torch.randn(5, 8, device=KERNEL_DEVICE)


def test_defaults_take_numpy_float64_latents(G):
    images = G(np.random.RandomState(0).randn(2, 8), np.zeros((2, 0)))
    assert (images.shape, images.dtype, images.is_contiguous()) == ((2, 3, 16, 16), torch.float32, True)
    assert G(torch.zeros(0, 8)).shape == (0, 3, 16, 16)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=7))
def test_an_image_does_not_depend_on_its_batch(rows):
    G, z = tiny_generator(), torch.randn(7, 8, generator=torch.Generator().manual_seed(0))
    assert relative_error(G(z[rows], noise_seeds=rows), G(z, noise_seeds=range(7))[rows]) < 1e-5


def test_dividing_a_batch_changes_nothing(G, z, monkeypatch):
    whole = G(z, noise_seeds=range(5))
    monkeypatch.setattr(executor, "MAX_SLICE", 4)
    monkeypatch.setitem(plan.ACTIVATION_BUDGET, KERNEL_DEVICE, 1100)
    assert relative_error(G(z, noise_seeds=range(5)), whole) < 1e-5


def test_random_noise_follows_torchs_seed(G, z):
    torch.manual_seed(1)
    first, second = G(z), G(z)
    torch.manual_seed(1)
    assert torch.equal(G(z), first)
    assert not torch.equal(second, first)


def test_bytes_are_the_float_images_rounded(G, z):
    difference = G(z, noise_mode="const", uint8=True).int() - to_uint8(G(z, noise_mode="const"))
    assert difference.abs().max() <= 1
    assert difference.float().abs().mean() < 1e-3


def test_gradients_match_finite_differences(G, z):
    G = G.double()

    def images(z, weight, noise):
        changed = {"synthesis.b8.conv0.weight": weight, "synthesis.b8.conv1.noise_const": noise}
        return torch.func.functional_call(G, changed, (z,), {"noise_mode": "const"})

    tensors = z[:2].double(), G.synthesis.b8.conv0.weight, G.synthesis.b8.conv1.noise_const
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        assert torch.autograd.gradcheck(images, [t.clone().requires_grad_() for t in tensors], fast_mode=True)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trainable_model_passes_the_check_of_its_trace(G, z):
    traced = torch.jit.trace(G.mapping.requires_grad_(True), z)
    assert relative_error(traced(2 * z + 1), G.mapping(2 * z + 1)) < 1e-5


def test_forward_mode_derivatives(z):
    G, direction = tiny_generator(widths=(4,) * 5).double().to(KERNEL_DEVICE), torch.randn_like(z).double()

    def images(z):
        return G(z, noise_seeds=range(5))

    slope = torch.func.jvp(images, (z.double(),), (direction,))[1]
    assert relative_error(slope, (images(z + 1e-9 * direction) - images(z)) / 1e-9) < 1e-4


@pytest.mark.parametrize("change", ["data", "step", "load", "replace"])
def test_weights_never_go_stale(G, z, change):
    for _ in range(3):  # enough for a graph to be recorded
        before = G(z, noise_mode="const")
    weight = G.synthesis.b8.conv1.weight
    if change == "data":
        weight.data[0] *= -1
    elif change == "step":
        weight.grad = torch.randn_like(weight)
        torch.optim.SGD([weight], 1).step()
    elif change == "load":
        G.load_state_dict(tiny_generator(1).state_dict())
    else:
        weight.data = torch.randn_like(weight)
    after = G(z, noise_mode="const")
    assert relative_error(after, before) > 0.01
    assert relative_error(after, copy.deepcopy(G).double()(z, noise_mode="const")) < 1e-5


def test_an_untrained_model_is_precise():
    G, z = sf.Generator(sf.GeneratorConfig(widths=(16, 16, 8))).eval(), torch.randn(2, 512)
    assert relative_error(G(z), copy.deepcopy(G).double()(z)) < 1e-5


def test_a_state_dict_keeps_its_meaning_under_other_gains(z, tmp_path):
    source, target = (
        tiny_generator(gains=(("synthesis.b8.conv1.weight", 3.0), ("mapping.fc0.bias", 1.0))),
        tiny_generator(1),
    )
    torch.save(source.state_dict(), tmp_path / "state.pt")
    target.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert relative_error(target(z, noise_mode="const"), source(z, noise_mode="const")) < 1e-5


def test_arguments_as_numpy_and_torch_give_them(G, z):
    expected = G(z.flip(0), truncation_psi=0.5, noise_seeds=[4, 3, 2, 1, 0])
    for psi in (np.array(0.5), np.float32(0.5), torch.tensor([0.5])):
        assert (
            relative_error(G(z.cpu().numpy()[::-1], truncation_psi=psi, noise_seeds=np.arange(5)[::-1]), expected)
            < 1e-6
        )
    psi = torch.tensor(1.0, requires_grad=True)
    assert torch.autograd.grad(G(z, truncation_psi=psi).square().sum(), psi)[0] != 0


def test_copies_are_independent(G, z):
    images = G(z, noise_mode="const")
    for other in (copy.deepcopy(G), pickle.loads(pickle.dumps(G))):
        assert torch.equal(other(z, noise_mode="const"), images)
        other.synthesis.b4.conv1.bias += 1
        other.precision = "float16"
        assert torch.equal(G(z, noise_mode="const"), images)


@pytest.mark.parametrize("name", ["b4.conv0", "b8", "b8.conv0", "b8.conv1.affine", "b16.conv1", "b16.torgb"])
def test_a_hook_sees_and_replaces_its_modules_output(G, z, name):
    plain, module, seen = G(z, noise_mode="const"), G.synthesis.get_submodule(name), []
    with module.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        assert relative_error(G(z, noise_mode="const"), plain) < 1e-5
    assert len(seen) == 1
    with module.register_forward_hook(lambda module, inputs, output: output.flip(-1)):
        assert relative_error(G(z, noise_mode="const"), plain) > 0.01
    assert torch.equal(G(z, noise_mode="const"), plain)


def test_a_hook_sees_the_activation_after_adain(G, z):
    layer, seen = G.synthesis.b8.conv0, []
    layer.register_forward_hook(lambda module, inputs, output: seen.append(output))
    G(z)
    scale, shift = layer.affine(G.mapping(z)[:, 2]).chunk(2, 1)
    torch.testing.assert_close(seen[0].mean((2, 3)), shift)
    torch.testing.assert_close(seen[0].std((2, 3), correction=0), (scale + 1).abs())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(G, z, dtype):
    plain = G(z, truncation_psi=0.5, noise_mode="const")
    with torch.autocast(KERNEL_DEVICE, dtype):
        assert torch.equal(G(z, truncation_psi=0.5, noise_mode="const"), plain)


def test_threads_share_a_model(G):
    batches = list(torch.randn(12, 2, 8))
    expected = [G(z, noise_mode="const") for z in batches]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(lambda z: G(z, noise_mode="const"), batches), expected))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"z": torch.zeros(8)}, r"z has shape \[8\]; this model takes \[N, 8\]"),
        ({"noise_mode": "fixed"}, "noise_mode is 'fixed'"),
        ({"noise_seeds": [1]}, "expected 2 integers"),
        ({"truncation_psi": None}, "psi is None"),
        ({"truncation_psi": 1e39}, "one finite number"),
        ({"lod": 3}, "levels of detail 0 to 2"),
        ({"truncation_psi": 0.5, "truncation_cutoff": -1}, "truncation_cutoff is -1"),
    ],
)
def test_mistakes_are_named(G, arguments, message):
    with pytest.raises(sf.InputError, match=message):
        G(**{"z": torch.zeros(2, 8)} | arguments)
