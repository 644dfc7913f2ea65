import copy
import dataclasses
import json

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from stylegan_fast import CheckpointError, Generator, InputError, save_generator
from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.inversion import encoder_file, encoder_training
from stylegan_fast.inversion.comparison import correlations
from stylegan_fast.inversion.encoder import DEMO_ENCODER, find_encoder, load_encoder
from stylegan_fast.inversion.encoder_file import Recipe
from stylegan_fast.inversion.encoder_training import Training, layer_loss, train_encoder
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.models.declared import declared_weights
from tests.checkpoints.support import golden_file, load
from tests.support import ROOT, relative_error, tiny_generator

PINNED = ROOT / "tests" / "data" / "encoders" / "version-1.safetensors"
PROGRESSIVE = {"styles": False, "const_input": False, "mapping_widths": (), "noise": False, "blur": False}
PROGRESSIVE |= {"pixel_norm": True, "instance_norm": False}
WGAN_GP = PROGRESSIVE | {"pixel_norm": False, "normalize_latents": False, "slope": 0.0}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STYLEGAN_FAST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "encoders"


@pytest.fixture(scope="module")
def pinned_generator():
    return load(golden_file("nvlabs-dense-input"))


def held_out(G, count=32):
    split = SplitGenerator(G)
    latents = split.draw_latents(range(count))
    return latents, split(latents)


def same_weights(a, b):
    return all(map(torch.equal, a.state_dict().values(), b.state_dict().values()))


def interrupt(monkeypatch, train, at):
    """Saves after every step, and stops before step `at`."""
    step = Training.step

    def stopping(self):
        if self.done == at:
            raise KeyboardInterrupt
        step(self)

    with monkeypatch.context() as patch:
        patch.setattr(encoder_training, "SAVE_INTERVAL", 0)
        patch.setattr(Training, "step", stopping)
        with pytest.raises(KeyboardInterrupt):
            train()


@pytest.mark.parametrize(("kind", "config"), [("layerwise", {}), ("layerwise", PROGRESSIVE), ("direct", {})])
def test_training_learns_to_invert(tmp_path, kind, config):
    G = tiny_generator(**config, z_dim=3, widths=(24, 24, 8))
    latents, images = held_out(G)
    encoder = train_encoder(G, tmp_path / "e", kind=kind, steps=100)
    assert F.mse_loss(encoder(images), latents) < 0.6 * latents.var(0).mean()
    assert torch.equal(load_encoder(G, tmp_path / "e")(images), encoder(images))
    assert relative_error(encoder(images[:1]), encoder(images)[:1]) < 1e-5


@pytest.mark.parametrize("kind", ["layerwise", "direct"])
@pytest.mark.parametrize(
    ("config", "cut"),
    [
        ({"widths": (6,)}, None),
        ({"lod": 1.5, "img_channels": 1}, None),
        ({"c_dim": 3, **PROGRESSIVE, "label_mode": "concat"}, 1),
        ({"c_dim": 2}, 6),
        (WGAN_GP, None),
    ],
)
def test_any_generator_gets_an_encoder(tmp_path, config, cut, kind):
    G = tiny_generator(**config)
    latents, images = held_out(G, 2)
    assert train_encoder(G, tmp_path / "e", kind=kind, cut=cut, steps=3)(images).shape == latents.shape


def test_large_images_are_shrunk():
    G = tiny_generator(widths=(8, 8, 2, 2, 1, 1, 1, 1))
    encoder = encoder_file.new_encoder(SplitGenerator(G), Recipe("layerwise", 4, 1))
    images = torch.rand(1, 3, 256, 256)
    assert encoder(F.interpolate(images, 512)).shape == (1, 8)
    with pytest.raises(InputError, match=r"takes \[N, 3, 512, 512\]"):
        encoder(images)


def test_each_inverter_has_the_papers_loss():
    training = Training(tiny_generator(), Recipe("layerwise", 2, 1))
    split, encoder = training.split, training.encoder
    w = split.draw_latents(range(4))
    first, second = split.activations(w)
    w_again, first_again = encoder.undo(0, first), encoder.undo(1, second)
    inputs = (w_again - w).abs().mean() + (first_again - first).abs().mean()
    layers = split.G.synthesis.layers
    outputs = (layers[0](None, w_again, "const") - first).abs().mean()
    outputs += (layers[1](first_again, w, "const") - second).abs().mean()
    assert layer_loss(split, encoder, w, [first, second]).item() == pytest.approx((inputs + 0.01 * outputs).item())


@pytest.mark.parametrize("at", [1, 4])  # in each stage
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, capsys, at):
    G, path = tiny_generator(), tmp_path / "e"
    interrupt(monkeypatch, lambda: train_encoder(G, path, steps=6), at)
    with pytest.raises(CheckpointError, match=f"stopped at step {at}"):
        load_encoder(G, path)
    assert same_weights(train_encoder(G, path, steps=6), train_encoder(G, tmp_path / "whole", steps=6))
    assert f"Resuming at step {at}" in capsys.readouterr().err
    assert path.read_bytes() == (tmp_path / "whole").read_bytes()


def test_training_leaves_the_caller_alone(tmp_path):
    G = tiny_generator().train().requires_grad_()
    before, state = copy.deepcopy(G), torch.get_rng_state()
    with torch.inference_mode():
        train_encoder(G, tmp_path / "e", steps=3)
    assert same_weights(G, before)
    assert all(weight.grad is None for weight in G.parameters())
    assert torch.equal(torch.get_rng_state(), state)


def test_other_files_are_not_overwritten_unasked(tmp_path, pinned_generator):
    path = tmp_path / "e"
    for content, cause in ((b"my notes", "not a checkpoint"), (PINNED.read_bytes(), "other settings")):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"{cause}.*--overwrite"):
            train_encoder(pinned_generator, path, steps=1)
        assert path.read_bytes() == content
    train_encoder(pinned_generator, path, steps=1, overwrite=True)
    assert encoder_file.read_header(open_checkpoint(path).metadata).done == 1


@pytest.mark.parametrize("bad", [{"steps": 0}, {"kind": "resnet"}, {"seed": -1}, {"cut": 0}, {"cut": 11}])
def test_bad_settings_are_refused(tmp_path, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        train_encoder(tiny_generator(widths=(2,) * 6), tmp_path / "e", **bad)
    assert not list(tmp_path.iterdir())


def test_version_1_still_opens(pinned_generator):
    estimate = load_encoder(pinned_generator, PINNED)(held_out(pinned_generator, 1)[1])
    assert estimate[0, :4].tolist() == pytest.approx([-0.00807, 0.30293, 0.85751, 0.27497], abs=1e-4)


def test_the_same_weights_in_another_form_match(tmp_path, pinned_generator):
    save_generator(pinned_generator, tmp_path / "copy")
    gains = tuple((name, 0.37) for name in declared_weights(pinned_generator) if name.endswith("weight"))
    rescaled = Generator(dataclasses.replace(pinned_generator.config, gains=gains))
    rescaled.load_state_dict(pinned_generator.state_dict())
    assert not same_weights(rescaled, pinned_generator)
    images = held_out(pinned_generator, 2)[1]
    truth = load_encoder(pinned_generator, PINNED)(images)
    for G in (load(tmp_path / "copy", precision="float16"), rescaled, copy.deepcopy(pinned_generator).double()):
        with torch.autocast("cpu"):
            encoder = load_encoder(G, PINNED)
        assert relative_error(encoder(images), truth) < 1e-5


@pytest.mark.parametrize("name", ["mapping.fc0.weight", "synthesis.b8.conv1.weight", "synthesis.b16.torgb.weight"])
def test_a_slightly_different_generator_is_refused(pinned_generator, name):
    G = copy.deepcopy(pinned_generator)
    G.get_parameter(name).mul_(1 + 0.02 * torch.randn_like(G.get_parameter(name)))
    for other in (G, tiny_generator()):
        with pytest.raises(CheckpointError, match=r"version-1\.safetensors: .* another generator"):
            find_encoder(other, PINNED)


@pytest.mark.parametrize(
    ("fields", "tensors", "cause"),
    [
        ({"version": 2}, {}, "version 2.*upgrade"),
        ({"done": "x"}, {}, "damaged"),
        ({"kind": []}, {}, "damaged"),
        ({"cut": 3}, {}, "does not fit"),
        ({}, {"encoder.scales.0.mean": torch.full((12,), torch.nan)}, "non-finite"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, pinned_generator, fields, tensors, cause):
    pinned = open_checkpoint(PINNED)
    header = json.dumps(json.loads(pinned.metadata[encoder_file.KEY]) | fields)
    safetensors.torch.save_file(pinned.tensors | tensors, tmp_path / "e", {encoder_file.KEY: header})
    with pytest.raises(CheckpointError, match=cause):
        load_encoder(pinned_generator, tmp_path / "e")


def test_what_is_not_an_encoder_is_named(tmp_path, pinned_generator):
    for path, cause in ((tmp_path / "absent", "No such file"), (golden_file("ganseeing"), "not an encoder")):
        with pytest.raises(CheckpointError, match=f"{path.name}: .*{cause}"):
            find_encoder(pinned_generator, path)


def test_an_encoder_is_trained_once_and_says_how_long_first(cache, monkeypatch, capsys):
    monkeypatch.setattr(encoder_training, "CPU_STEPS", 3)
    G = tiny_generator()
    interrupt(monkeypatch, lambda: find_encoder(G), 0)
    assert "This will take about" in capsys.readouterr().err
    interrupt(monkeypatch, lambda: find_encoder(G), 2)
    (cache / "junk.safetensors").write_text("junk")
    first = find_encoder(G)
    assert "Resuming at step 2" in capsys.readouterr().err
    find_encoder(G, steps=1)
    capsys.readouterr()
    assert same_weights(find_encoder(copy.deepcopy(G)), first)
    assert not capsys.readouterr().err
    assert not same_weights(find_encoder(tiny_generator(seed=1)), first)
    assert find_encoder(G, kind="direct").kind == "direct"


def test_a_trial_run_does_not_become_the_default(monkeypatch):
    monkeypatch.setattr(encoder_training, "CPU_STEPS", 3)
    G = tiny_generator()
    assert not same_weights(find_encoder(G, steps=1), find_encoder(G))


def test_the_demo_comes_with_its_encoder(cache):
    G = load("demo")
    latents, images = held_out(G, 16)
    encoder = find_encoder(G)
    assert correlations(encoder(images), latents).mean() > 0.8  # the mean latent scores 0.55
    assert "voteview" in encoder.credit
    assert not cache.exists()
    assert DEMO_ENCODER.stat().st_size < 3e6


@pytest.mark.gpu
def test_an_encoder_moves_between_devices(tmp_path):
    G = tiny_generator(z_dim=3, widths=(24, 24, 8))
    train_encoder(copy.deepcopy(G).cuda(), tmp_path / "e", steps=100)
    latents, images = held_out(G)
    assert F.mse_loss(load_encoder(G, tmp_path / "e")(images), latents) < 0.6 * latents.var(0).mean()
    assert next(find_encoder(load("demo").cuda()).parameters()).is_cuda
