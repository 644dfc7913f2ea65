import dataclasses
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from typer.testing import CliRunner

import stylegan_fast as sf
from stylegan_fast.checkpoints import convert, describe
from stylegan_fast.cli import app
from tests.checkpoints.support import expected, golden_file, load, networks, pickled, refusal, saved, state_dict
from tests.support import ROOT, random_discriminator

PINNED = ROOT / "tests/data/formats/both-v2.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def load_d(source, **options):
    return sf.load_discriminator(source, "cpu", **options)


def cause(source, **options):
    with pytest.raises(sf.CheckpointError) as caught:
        load_d(source, **options)
    assert str(caught.value).startswith(str(source))
    return str(caught.value)


def whole(case):
    return torch.load(golden_file(case), weights_only=True)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_the_pinned_version_2_file_gives_its_pinned_results():
    pinned = {name: torch.from_numpy(value) for name, value in np.load(PINNED.with_suffix(".npz")).items()}
    image = load(PINNED)(pinned["z"], pinned["c"], noise_mode="const")
    torch.testing.assert_close(image, pinned["image"], rtol=0, atol=2e-4)
    torch.testing.assert_close(load_d(PINNED)(image, pinned["c"]), pinned["score"], rtol=0, atol=2e-4)


def test_a_discriminator_alone_survives_saving_and_converting(path):
    D = random_discriminator(widths=(6, 4), classes=2, mbstd_group=None, blur=False, gains=[("b8.conv0.bias", 3.0)])
    D.credit = "mine"
    sf.save_discriminator(D, path)
    assert "Wrote" in run("convert", path, path.with_name("copy"))
    again, images = load_d(path.with_name("copy")), torch.randn(5, 3, 8, 8)
    assert (again.config, again.credit, again.training) == (D.config, "mine", False)
    assert not any(parameter.requires_grad for parameter in again.parameters())
    assert torch.equal(again.logits(images), D.logits(images))
    assert "holds no generator" in refusal(path)
    assert "Generator      none" in run("info", path)
    with pytest.raises(sf.CheckpointError, match="only a discriminator"):
        convert(path, path.with_name("nothing"), discriminator=False)


def test_the_wrong_network_is_not_saved(path):
    with pytest.raises(sf.InputError, match="cannot save a Generator"):
        sf.save_discriminator(load(PINNED), path)
    with pytest.raises(sf.InputError, match="cannot save a Generator"):
        sf.save_generator(load(PINNED), path, discriminator=load(PINNED))


def test_a_file_with_none_says_so():
    with pytest.raises(sf.CheckpointError, match="holds no discriminator"):
        load_d("demo")
    assert describe("demo")["discriminator"] is None
    assert "Discriminator  32 px, 5 labels" in run("info", golden_file("nvlabs-conditional"))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda D: D | {"attention.gamma": torch.ones(1)}, "attention.gamma has no place"),
        (lambda D: {"blocks.0.weight": torch.ones(1)}, "not of a known format"),
        (lambda D: D | {"layer2.bias": D["layer2.bias"] * torch.nan}, "layer2.bias has non-finite"),
        (lambda D: D | {"layer3.weight": torch.ones(16, 7, 3, 3)}, "b64.conv1.weight has shape"),
        (lambda D: D | {"layer1.blur.kernel": torch.ones(4, 1, 3, 3)}, "not the [1, 2, 1] blur"),
        (lambda D: {name: t for name, t in D.items() if name != "layer1.blur.kernel"}, "layer1.blur.kernel is missing"),
        (lambda D: D | {"input99.bias": torch.ones(1)}, "100 blocks"),
    ],
)
def test_a_discriminator_that_does_not_load_is_never_dropped_silently(path, change, problem):
    content, output = whole("genforce-stylegan"), path.with_name("converted")
    saved(content | {"discriminator": change(content["discriminator"])}, path)
    assert problem in cause(path)
    assert problem in json.loads(run("info", path, "--json"))["discriminator"]["problem"]
    with pytest.raises(sf.CheckpointError, match="--no-discriminator"):
        run("convert", path, output)
    assert not output.exists()
    run("convert", path, output, "--no-discriminator")
    assert describe(output)["format"] == "stylegan-fast, version 1"


@pytest.mark.parametrize("case", ["genforce-stylegan", "genforce-pggan", "rosinality"])
def test_a_bare_wrapped_state_dict_loads(path, case):
    safetensors.torch.save_file({f"module.{n}": t.clone() for n, t in whole(case)["discriminator"].items()}, path)
    given = expected(case)
    if case == "rosinality":
        assert "pass resolution=" in cause(path)
    assert "resolution is 2048" in cause(path, resolution=2048)
    D = load_d(path, resolution=given["d_input"].shape[2])
    torch.testing.assert_close(D(given["d_input"]), given["d_score"], rtol=0, atol=2e-4)


def test_rosinality_without_an_activation_after_from_rgb(path):
    content = whole("rosinality")
    tensors = {n.replace(".0.conv.", ".conv.") if "rgb" in n else n: t for n, t in content["discriminator"].items()}
    config = load_d(saved(content | {"discriminator": tensors}, path), resolution=128).config
    assert config == dataclasses.replace(load_d(golden_file("rosinality")).config, activate_rgb=False)


def test_genforce_settings_that_only_the_generator_shows(path):
    generator = state_dict("genforce-pggan")
    generator["layer6.weight"] = generator["layer6.weight"].transpose(0, 1)
    assert not load_d(
        saved(whole("genforce-pggan") | dict.fromkeys(("generator", "generator_smooth"), generator), path)
    ).config.pool_last
    generator = state_dict("genforce-stylegan") | {"mapping.label_weight": torch.ones(1, 24)}
    assert load_d(saved({"G": generator, "D": whole("genforce-stylegan")["discriminator"]}, path)).c_dim == 1


def test_a_classifier_has_no_minibatch_deviation_and_one_entrance(path):
    def change(name, value):
        if name.startswith("FromRGB") and not name.startswith("FromRGB_lod0"):
            return None
        return value[:, :, :-1] if name == "4x4/Conv/weight" else value

    classifier = networks("nvlabs-lod")[1].configure(mbstd_group_size=0, structure="fixed").edit(change)
    D, images = load_d(pickled(classifier, path)), torch.randn(7, 3, 32, 32)
    assert (D.b4.mbstd, D.b16.fromrgb, D.config.lod) == (None, None, 0)
    torch.testing.assert_close(D(images)[2:5], D(images[2:5]))


@pytest.mark.parametrize(
    ("arguments", "config"),
    [
        ({"nonlinearity": "relu"}, {"slope": 0.0}),
        ({"blur_filter": None, "fused_scale": False}, {"blur": False}),
        ({"mbstd_group_size": 8, "use_pixelnorm": True, "latent_size": 7}, {"mbstd_group": 8}),
    ],
)
def test_build_arguments_are_honoured(path, arguments, config):
    D = load_d(pickled(networks("nvlabs-lod")[1].configure(**arguments), path))
    assert D.config == dataclasses.replace(load_d(golden_file("nvlabs-lod")).config, **config)


@pytest.mark.parametrize(
    "arguments",
    [{"blur_filter": [1, 3, 3, 1]}, {"mbstd_group_size": 0}, {"mbstd_num_features": 2}, {"label_size": 3}, {"new": 1}],
    ids=str,
)
def test_build_arguments_that_cannot_hold_are_named(path, arguments):
    assert next(iter(arguments)) in cause(pickled(networks("nvlabs-lod")[1].configure(**arguments), path))
