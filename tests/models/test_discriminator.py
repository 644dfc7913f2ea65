import copy
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast.models.graphs import GraphCache
from stylegan_kernels import use_backend
from tests.models.test_graphs import StandInRecorder
from tests.support import KERNEL_DEVICE, random_discriminator, relative_error, tiny_generator

pytestmark = pytest.mark.filterwarnings("ignore:.*float16 could not hold", "ignore::RuntimeWarning")
DOWNSAMPLINGS = [{}, {"blur": False}, {"blur": False, "pool_last": True}]
MANY_LOGITS = {"classes": 63, "dense_width": 32}  # one score may lie near zero, which a relative error cannot judge


def tiny(**config):
    """16 px, unless `widths` says otherwise."""
    return random_discriminator(**{"widths": (8, 8, 4), "dense_width": 6} | config).to(KERNEL_DEVICE)


def images_for(D, batch=4):
    return torch.randn(batch, D.img_channels, D.img_resolution, D.img_resolution, device=KERNEL_DEVICE)


def textbook(D, images, lod):
    """The logits as the papers describe them, in float64, sharing no code with the model."""
    config = D.config

    def terms(layer):
        return [layer.declared(name).effective(torch.float64) for name in ("weight", "bias")]

    def conv(layer, x):
        return F.conv2d(x, *terms(layer), padding="same")

    def act(x):
        return F.leaky_relu(x, config.slope)

    def from_rgb(block):
        x = conv(block.fromrgb, F.adaptive_avg_pool2d(images.double(), block.resolution))
        return act(x) if config.activate_rgb else x

    blocks = D.blocks[int(lod) :]
    x = from_rgb(blocks[0])
    for at, block in enumerate(blocks[:-1]):
        x = act(conv(block.conv0, x))
        if config.blur:
            x = F.avg_pool2d(F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 2, 1), 2, 1)
        x = (
            F.avg_pool2d(act(conv(block.conv1, x)), 2)
            if config.pool_last
            else act(F.avg_pool2d(conv(block.conv1, x), 2))
        )
        if at == 0:
            x = (1 - lod % 1) * x + lod % 1 * from_rgb(blocks[1])
    if config.mbstd_features:
        groups = len(x) // min(config.mbstd_group or len(x), len(x))
        deviations = [(x[at % groups :: groups].var(0, correction=0) + 1e-8).sqrt() for at in range(len(x))]
        features = torch.stack(deviations).view(len(x), config.mbstd_features, -1).mean(2)
        x = torch.cat([x, features[..., None, None].expand(-1, -1, 4, 4)], 1)
    return F.linear(act(F.linear(act(conv(D.b4.conv, x)).flatten(1), *terms(D.b4.fc))), *terms(D.b4.out))


def error(D, images):
    return relative_error(D.logits(images), textbook(D, images, D.config.lod))


@given(
    st.fixed_dictionaries(
        {
            "widths": st.lists(st.sampled_from([2, 4, 6]), min_size=1, max_size=4),
            "img_channels": st.integers(1, 5),
            "mbstd_features": st.integers(0, 2),
            "mbstd_group": st.sampled_from([None, 2, 3, 16]),
            "slope": st.sampled_from([0.0, 0.2]),
            "widen_first": st.booleans(),
            "activate_rgb": st.booleans(),
        }
    ),
    st.sampled_from(DOWNSAMPLINGS),
    st.sampled_from([0, 0.3, 1, 1.75, 3]),
    st.sampled_from([1, 6]),
)
def test_any_architecture_is_the_textbook_one(config, downsampling, lod, batch):
    D, lod = tiny(**config, **downsampling).double(), min(lod, len(config["widths"]) - 1)
    images = images_for(D, batch)
    torch.testing.assert_close(D(images, lod=lod), textbook(D, images, lod), rtol=0, atol=1e-12)


def test_labels_weigh_the_outputs():
    D = tiny(c_dim=3).double()
    images, c = images_for(D), np.random.default_rng(0).normal(size=(4, 3))
    expected = (textbook(D, images, 0).cpu() * torch.tensor(c)).sum(1, keepdim=True)
    torch.testing.assert_close(D(images.cpu().numpy(), c).cpu(), expected)


@pytest.mark.parametrize("config", DOWNSAMPLINGS, ids=str)
def test_r1_and_its_gradient(config):
    D = tiny(lod=0.25, **config).double().requires_grad_()
    images, found = images_for(D).double().requires_grad_(), []
    for scores in (D(images), textbook(D, images, 0.25)):
        (gradient,) = torch.autograd.grad(scores.sum(), images, create_graph=True)
        inputs = [images, *D.parameters()]
        found.append([gradient, *torch.autograd.grad(gradient.square().sum(), inputs, materialize_grads=True)])
    torch.testing.assert_close(*found)
    assert found[0][2].abs().max() > 1e-4


@pytest.mark.parametrize("config", DOWNSAMPLINGS, ids=str)
@pytest.mark.parametrize(("backend", "precision", "limit"), [("cuda", "float16", 3e-3), ("triton", "float32", 1e-5)])
def test_whole_model_through_the_kernels(with_extension, config, backend, precision, limit):
    D = tiny(widths=(8, 32, 16), **config, **MANY_LOGITS)
    D.precision = precision
    with use_backend(backend):
        assert error(D, images_for(D, 2)) < limit
    assert D.executor.redone == 0


def test_full_size_model_in_float16():
    D = random_discriminator(classes=63).to(KERNEL_DEVICE)
    images, D.precision = images_for(D, 1), "float16"
    assert 1e-5 < relative_error(D.logits(images), D.logits(images, force_fp32=True)) < 3e-3
    assert D.executor.redone == 0


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("factor", [1e6, 1e-6])
@pytest.mark.parametrize(("first", "second"), [("b16.fromrgb", "b16.conv0"), ("b16.conv1", "b8.conv0")])
def test_what_float16_cannot_hold_is_redone(first, second, factor, hooked):
    """One layer scales its result out of float16's range and the next scales it back."""
    D = tiny(**MANY_LOGITS)
    first, second, D.precision = D.get_submodule(first), D.get_submodule(second), "float16"
    first.weight *= factor
    first.bias *= factor
    second.weight /= factor
    if hooked:
        first.register_forward_hook(lambda *_: None)
    assert error(D, images_for(D)) < 3e-3
    assert D.executor.redone > 0


def test_only_the_bad_sample_is_redone_and_its_group_sees_it():
    D = tiny(**MANY_LOGITS)
    images, D.precision = images_for(D, 8), "float16"
    images[5] *= 1e6
    assert error(D, images) < 3e-3
    assert D.executor.redone == 1


@pytest.mark.parametrize("budget", [1, 2100, 5000])
def test_dividing_the_batch_keeps_its_groups(monkeypatch, budget):
    monkeypatch.setattr("stylegan_fast.models.executor.activation_budget", lambda device: budget)
    monkeypatch.setattr("stylegan_fast.models.executor.MAX_SLICE", 7)
    D = tiny(**MANY_LOGITS)
    D.precision = "float32"
    assert error(D, images_for(D, 12)) < 1e-5


@pytest.mark.parametrize("name", ["b16.fromrgb", "b16.conv0", "b16", "b8.conv1", "b4.mbstd", "b4.conv", "b4.fc"])
def test_a_hook_sees_and_replaces_the_real_activation(name):
    D, seen = tiny().double(), []
    images = images_for(D)
    plain = D(images)
    handle = D.get_submodule(name).register_forward_hook(lambda module, inputs, output: seen.append(output))
    torch.testing.assert_close(D(images), plain)
    handle.remove()
    D.get_submodule(name).register_forward_hook(lambda *_: seen[0])
    assert len(seen) == 1
    torch.testing.assert_close(D(-images), plain)


def test_graphs_follow_images_and_weights_and_leave_earlier_scores_alone(monkeypatch):
    if KERNEL_DEVICE == "cpu":
        monkeypatch.setattr(GraphCache, "recorder_type", StandInRecorder)
    D, results = tiny(**MANY_LOGITS), []
    for _ in range(4):
        D.b8.conv1.weight.data.normal_()
        results.append((logits := D.logits(images := images_for(D)), logits.clone()))
        assert relative_error(logits, textbook(D, images, 0)) < 3e-3
    assert len(D.executor.graphs) == len(D.b4.graphs) == 1
    assert all(torch.equal(*pair) for pair in results)
    assert len(D.double().executor.graphs) == len(D.b4.graphs) == 0


@pytest.mark.parametrize("options", [{"backend": "aot_eager", "dynamic": True}, {"backend": "inductor"}], ids=str)
def test_compiles_whole_with_its_guard(options):
    torch.compiler.reset()
    D = tiny(c_dim=3, lod=0.5)
    fast, D.precision = torch.compile(D, fullgraph=True, **options), "float16"
    images, c = images_for(D, 8), torch.ones(8, 3, device=KERNEL_DEVICE)
    images[1] *= 1e6
    torch.testing.assert_close(fast(images, c), D(images, c), rtol=1e-4, atol=1e-4)


def test_compiled_models_follow_a_changing_lod():
    torch.compiler.reset()
    G, D, z = tiny_generator().to(KERNEL_DEVICE), tiny(), torch.randn(2, 8, device=KERNEL_DEVICE)

    def score(lod):
        return D(G(z, noise_mode="const", lod=lod), lod=lod)

    fast = torch.compile(score, fullgraph=True, backend="aot_eager")
    for lod in (0.5, 1.75):  # the second call makes it symbolic
        torch.testing.assert_close(fast(lod), score(lod), rtol=0, atol=5e-3 if z.is_cuda else 1e-4)


def test_gradients_when_compiled():
    torch.compiler.reset()
    D = tiny(widths=(4, 4))
    images, fast = images_for(D).requires_grad_(), torch.compile(D, fullgraph=True, backend="aot_eager")
    gradients = [torch.autograd.grad(model(images).sum(), images)[0] for model in (fast, D)]
    assert relative_error(*gradients) < (1e-2 if images.is_cuda else 1e-4)  # cuDNN's backward passes may use TF32


def test_autocast_copies_and_other_types_change_nothing():
    D = tiny()
    images = images_for(D).half()
    expected = D(images.float())
    with torch.autocast(KERNEL_DEVICE):
        torch.testing.assert_close(D(images), expected)
    for clone in (copy.deepcopy(D), pickle.loads(pickle.dumps(D))):
        torch.testing.assert_close(clone(images.contiguous(memory_format=torch.channels_last)), expected)
        assert clone.b16.conv0.executor is clone.executor is not D.executor
    assert D(images[:0]).shape == (0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda D, x, c: D(x), r"pass labels c of shape \[N, 3\]"),
        (lambda D, x, c: D(x, c[:4]), r"c has shape \[4, 3\]"),
        (lambda D, x, c: D(x[:6], c[:6]), "6 images, but .* groups of 4"),
        (lambda D, x, c: D(x.permute(0, 2, 3, 1), c), r"this model takes \[N, 3, 16, 16\]"),
        (lambda D, x, c: D(x.byte(), c), "images are torch.uint8"),
        (lambda D, x, c: D(x, c, lod=2.5), "levels of detail 0 to 2"),
        (lambda D, x, c: D.b8(x), r"this model takes \[N, 8, 8, 8\]"),
        (lambda D, x, c: tiny(coarse_inputs=False, lod=1), "levels of detail 0 to 0"),
        (lambda D, x, c: tiny(mbstd_features=3), "a divisor of the last block's width"),
        (lambda D, x, c: tiny(pool_last=True), "false where there is a blur"),
    ],
)
def test_mistakes_are_named(call, message):
    D = tiny(c_dim=3)
    with pytest.raises(sf.InputError, match=message):
        call(D, images_for(D, 8), torch.ones(8, 3))
