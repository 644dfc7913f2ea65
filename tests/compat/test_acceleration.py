import copy
import io
import random
import types
import weakref
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import stylegan_fast as sf
from stylegan_fast.compat.engine import Engine
from stylegan_kernels import use_backend
from tests.checkpoints.support import expected
from tests.compat import standins
from tests.support import KERNEL_DEVICE, relative_error, tiny_generator

pytestmark = pytest.mark.filterwarnings("error:stylegan-fast")  # a model that runs its own code would pass any test

MODELS = {
    "genforce": (standins.Genforce, 24, {}),
    "genforce-pggan": (standins.GenforceProgressive, 16, {}),
    "interfacegan": (standins.Interface, 16, {}),
    "interfacegan-pggan": (standins.InterfaceProgressive, 16, {}),
    "lernapparat": (standins.lernapparat_model, 16, {}),
    "rosinality": (standins.Rosinality, 16, {"step": 3}),
    "ganseeing": (standins.Ganseeing, 16, {}),
}


def pair(make):
    model = make()
    return model, sf.accelerate(model)


def results(model, *args, **options):
    torch.manual_seed(1)
    random.seed(1)
    result = model(*args, **options)
    return result if isinstance(result, dict) else {"image": result}


@torch.no_grad()
def assert_same(model, fast, *args, **options):
    theirs, ours = results(model, *args, **options), results(fast, *args, **options)
    assert list(ours) == list(theirs)
    for key in theirs:
        torch.testing.assert_close(ours[key], theirs[key], atol=2e-4, rtol=2e-4)
    return ours["image"]


def assert_close(actual, truth):
    torch.testing.assert_close(actual, truth, atol=2e-4, rtol=0)


@pytest.fixture(params=MODELS)
def case(request):
    make, z_dim, options = MODELS[request.param]
    return *pair(make), torch.randn(2, z_dim), options


def test_it_is_the_same_model_on_our_kernels(case):
    model, fast, z, options = case
    assert isinstance(fast, type(model))
    assert list(fast.state_dict()) == list(model.state_dict())
    assert all(ours is theirs for ours, theirs in zip(fast.parameters(), model.parameters(), strict=True))
    with mock.patch.object(Engine, "images", autospec=True, side_effect=Engine.images) as images:
        assert_same(model, fast, z, **options)
    assert images.call_count == 1  # and so the original still runs its own code
    assert_same(model, sf.accelerate(fast), z, **options)


def test_gradients_reach_the_original_and_its_steps_are_followed(case):
    model, fast, z, options = case
    parameters = list(model.parameters())
    truth = torch.autograd.grad(results(model, z, **options)["image"].square().mean(), parameters, allow_unused=True)
    before = results(fast, z, **options)["image"]
    before.square().mean().backward()
    for parameter, gradient in zip(parameters, truth, strict=True):
        torch.testing.assert_close(parameter.grad, gradient, atol=1e-4, rtol=1e-3)
    torch.optim.Adam(parameters, 0.05).step()
    assert relative_error(assert_same(model, fast, z, **options), before) > 0.01


def test_copies_are_independent(case):
    model, fast, z, options = case
    file = io.BytesIO()
    torch.save(fast, file)
    copies = copy.deepcopy(fast), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    before = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.data.mul_(1.1)
    assert_same(model, fast, z, **options)
    for other in copies:
        assert_same(before, other, z, **options)
        other.load_state_dict(model.state_dict())
        assert_same(model, other, z, **options)


def test_replaced_tensors_are_followed():
    (model, fast), z = pair(standins.Genforce), torch.randn(2, 24)
    before = assert_same(model, fast, z)
    fast.load_state_dict({n: t if "blur" in n else t * 1.1 for n, t in model.state_dict().items()}, assign=True)
    assert relative_error(after := assert_same(model, fast, z), before) > 0.01
    model.synthesis.layer4.apply_noise.noise = 3 * torch.randn(1, 1, 16, 16)
    assert relative_error(assert_same(model, fast, z), after) > 0.01
    fast.double()
    assert assert_same(model, fast, z.double()).dtype == torch.float64


def test_large_kernels_never_go_stale():
    (model, fast), z = pair(lambda: standins.Ganseeing(width=96)), torch.randn(1, 96)
    with torch.inference_mode():
        before = fast(z)
    for layer in (model.layer1, model.layer2, model.layer3):
        layer.conv.weight.data.copy_(layer.conv.weight.data.flip(0))  # the same values, and no new version
        after = assert_same(model, fast, z)
        assert relative_error(after, before) > 0.01
        before = after
    fast.requires_grad_(False)(z.requires_grad_()).sum().backward()
    assert z.grad.any()


def test_genforce_gives_the_real_project_s_results():
    fast, truth = sf.accelerate(standins.Genforce()), expected("genforce-stylegan")
    result = fast(truth["z"])
    assert list(result) == ["z", "label", "w", "wp", *(f"style{layer:02d}" for layer in range(12)), "image"]
    assert_close(result["w"], truth["w"])
    assert_close(result["image"], truth["image"])
    truncated = fast(truth["z"], trunc_psi=float(truth["psi"]), trunc_layers=int(truth["cutoff"]))
    assert_close(truncated["image"], truth["image_psi07"])
    assert_close(fast.synthesis(truth["ws_mixed"])["image"], truth["image_mixed"])


@pytest.mark.parametrize(
    ("make", "reference", "key"),
    [
        (standins.GenforceProgressive, "genforce-pggan", "image"),
        (standins.InterfaceProgressive, "genforce-pggan", "image"),
        (standins.Interface, "interfacegan", "image"),
        (standins.Ganseeing, "ganseeing", "image_clamped"),
    ],
)
def test_others_give_the_real_project_s_images(make, reference, key):
    truth = expected(reference)
    assert_close(results(sf.accelerate(make()), truth["z"])["image"], truth[key])


@pytest.mark.parametrize("options", [{"lod": 1.25}, {"lod": 5}, {"lod": 2, "randomize_noise": True}])
def test_genforce_s_options(options):
    model, fast = pair(standins.Genforce)
    assert assert_same(model, fast, torch.randn(2, 24), **options).shape == (2, 3, 128, 128)


def test_genforce_s_stored_lod_and_final_tanh():
    model, z = standins.Genforce(), torch.randn(2, 24)
    model.synthesis.final_activate = nn.Tanh()
    fast = sf.accelerate(model)
    model.synthesis.lod.data.fill_(0.5)
    assert torch.equal(assert_same(model, fast, z), fast.requires_grad_(False)(z, lod=0.5)["image"])
    assert fast(z)["image"].abs().max() <= 1


@pytest.mark.parametrize("layers", [range(12), [3, 8]])
def test_interfacegan_s_random_noise_is_read_in_each_call(layers):
    (model, fast), z = pair(standins.Interface), torch.randn(2, 16)
    stored = fast(z)
    for layer in layers:
        standins.noise_holders(fast)[layer].randomize_noise = True
    assert relative_error(assert_same(model, fast, z), stored) > 0.01


def test_interfacegan_s_wrapper_is_copied_around_a_fast_model():
    wrapper = types.SimpleNamespace(model=(model := standins.Interface()), batch_size=4)
    fast = sf.accelerate(wrapper)
    assert (wrapper.model, fast.batch_size) == (model, 4)
    assert type(fast.model.synthesis).__name__ == "FastInterfaceSynthesis"


def test_lernapparat_s_fixed_noise():
    (model, fast), truth = pair(standins.lernapparat_model), expected("lernapparat")
    for layer, holder in enumerate(standins.noise_holders(model)):
        holder.noise = truth[f"noise{layer}"]
    assert_close(fast(truth["z"]), truth["image"])
    holder.noise = holder.noise[0, 0]  # only broadcasts
    assert_close(fast(truth["z"]), truth["image"])


@pytest.fixture(scope="module")
def rosinality():
    return pair(standins.Rosinality)


def test_rosinality_gives_the_real_project_s_images(rosinality):
    fast, truth = rosinality[1], expected("rosinality")
    noise = [truth[f"noise{block}"] for block in range(6)]
    assert_close(fast(truth["z"], noise, int(truth["step"]), float(truth["alpha"])), truth["image"])
    assert_close(fast(truth["z"], noise, int(truth["fade_step"]), float(truth["fade_alpha"])), truth["image_fade"])


@given(st.integers(0, 4), st.sampled_from([-1, 0, 0.3, 1]), st.integers(1, 3), st.sampled_from([(-1, -1), (1, 2)]))
def test_rosinality_s_steps_fades_and_mixing(rosinality, step, alpha, styles, mixing_range):
    zs = list(torch.randn(min(styles, step + 1), 2, 16))
    mixing_range = mixing_range if len(zs) > 1 else (-1, -1)
    images = assert_same(*rosinality, zs, step=step, alpha=alpha, mixing_range=mixing_range)
    assert images.shape == (2, 3, 4 << step, 4 << step)


@pytest.mark.parametrize("copied", [False, True])
def test_a_hook_inside_takes_effect_for_as_long_as_it_is_there(copied):
    fast, z = sf.accelerate(standins.Genforce()), torch.randn(2, 24)
    fast = copy.deepcopy(fast) if copied else fast
    before = fast(z)["image"]
    hook = fast.synthesis.layer5.register_forward_hook(lambda module, inputs, output: -output)
    with pytest.warns(UserWarning, match="runs its own code"):
        assert relative_error(fast(z)["image"], before) > 0.1
    hook.remove()
    assert torch.equal(fast(z)["image"], before)


ALTERATIONS = {
    r"synthesis.layer1.activate.negative_slope is 0.1": lambda s: setattr(s.layer1.activate, "negative_slope", 0.1),
    r"synthesis.layer1.activate is a ReLU": lambda s: setattr(s.layer1, "activate", nn.ReLU()),
    r"synthesis.layer1.drop is a Dropout": lambda s: s.layer1.add_module("drop", nn.Dropout()),
    r"synthesis.layer2.blur.kernel is not the": lambda s: s.layer2.blur.kernel.mul_(2),
}


@pytest.mark.parametrize("cause", ALTERATIONS)
def test_an_alteration_is_refused_before_and_noticed_after(cause):
    model, fast = pair(standins.Genforce)
    ALTERATIONS[cause](model.synthesis)
    with pytest.raises(sf.InputError, match=f"cannot accelerate .*Genforce: .*{cause}"):
        sf.accelerate(model)
    with pytest.warns(UserWarning, match="runs its own code"):
        assert not fast.synthesis._is_fused()


class Brighter(standins.InterfaceProgressive):
    def forward(self, x):
        return super().forward(x) * 1.01


class Larger(standins.InterfaceProgressive):
    def forward(self, x):
        return super().forward(x).repeat(1, 1, 2, 2)


class WithOption(standins.InterfaceProgressive):
    def forward(self, x, depth=None):
        return super().forward(x)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(2, 2), "Linear: it is not a known generator"),
        (lambda: "model.pth", "str: .*use load_generator"),
        (lambda: nn.DataParallel(standins.Interface()), r"accelerate its \.module instead"),
        (lambda: standins.Interface().to("meta"), "meta device"),
        (lambda: standins.Genforce().synthesis, "GenforceSynthesis: .*is another model"),
        (Brighter, "Brighter: .*differs from the project's by 1.0%"),
        (Larger, r"Larger: .*returns \[1, 3, 64, 64\]"),
        (WithOption, r"WithOption: it takes \(x, depth=None\)"),
    ],
)
def test_other_models_are_refused_by_name(make, message):
    with pytest.raises(sf.InputError, match=message):
        sf.accelerate(make())


def test_accelerating_changes_nothing_else():
    model = standins.Rosinality().train()
    tensors, states = copy.deepcopy(model.state_dict()), (torch.get_rng_state(), random.getstate())
    assert sf.accelerate(model).training
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), tensors, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]
    assert sf.accelerate(ours := tiny_generator()) is ours


@pytest.mark.parametrize(
    ("name", "options"), [("genforce", {"lod": 4}), ("genforce-pggan", {"lod": 2}), ("rosinality", {"step": 1})]
)
def test_the_triton_kernels_read_the_projects_layouts(name, options):
    make, z_dim, _ = MODELS[name]
    model, z = make().to(KERNEL_DEVICE), torch.randn(1, z_dim, device=KERNEL_DEVICE)
    fast = sf.accelerate(model, precision="float16")
    with torch.no_grad(), torch.device(KERNEL_DEVICE):
        with use_backend("reference"):
            truth = results(model, z, **options)["image"]
        with use_backend("triton"):
            assert relative_error(results(fast, z, **options)["image"], truth) < 3e-3


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["genforce", "genforce-pggan", "interfacegan", "ganseeing"])
def test_on_a_gpu_replays_follow_the_weights(name):
    make, z_dim, _ = MODELS[name]
    model, fast = make(), sf.accelerate(make()).cuda()
    with torch.no_grad():
        for _ in range(4):
            z = torch.randn(2, z_dim)
            theirs, ours = results(model, z), results(fast, z.cuda())
            assert all(relative_error(ours[key], value) < 3e-3 for key, value in theirs.items() if value is not None)
            for parameter in (*model.parameters(), *fast.parameters()):
                parameter.data.mul_(1.02)


@pytest.mark.parametrize("on_original", [False, True])
def test_a_replaced_part_s_own_setting_takes_effect_from_either_side(on_original):
    model = standins.Genforce()
    model.synthesis.fused_scale = "auto"
    fast = sf.accelerate(model)
    changed = (model if on_original else fast).synthesis
    changed.fused_scale = False
    with pytest.warns(UserWarning, match="runs its own code"):
        assert not fast.synthesis._is_fused()
    assert fast.synthesis.fused_scale is False
    changed.fused_scale = "auto"
    assert_same(model, fast, torch.randn(2, 24))


def test_a_layer_s_new_class_is_noticed():
    model, fast = pair(standins.Genforce)
    model.synthesis.layer3.__class__ = type("Patched", (type(model.synthesis.layer3),), {})
    with pytest.warns(UserWarning, match="runs its own code"):
        assert not fast.synthesis._is_fused()


def test_a_method_patched_on_a_class_takes_effect_while_it_is_there(monkeypatch):
    _, fast = pair(standins.Genforce)
    monkeypatch.setattr(standins.NoiseHolder, "forward", lambda self, x: x)
    for patched in (fast, copy.deepcopy(fast)):
        with pytest.warns(UserWarning, match="runs its own code"):
            assert not patched.synthesis._is_fused()
    monkeypatch.undo()
    assert fast.synthesis._is_fused()


def test_a_wrapped_forward_stays_fused_and_a_deleted_model_is_freed_at_once():
    fast = sf.accelerate(standins.GenforceProgressive())
    fast.forward = torch.no_grad()(fast.forward)
    assert fast._is_fused()
    del fast.forward
    freed = weakref.ref(fast._engine)
    del fast
    assert freed() is None
