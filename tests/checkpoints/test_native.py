import copy
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune

import stylegan_fast as sf
from stylegan_fast import InputError, save_generator
from stylegan_fast.checkpoints import describe
from stylegan_fast.checkpoints.sources import DEMO
from tests.checkpoints.support import images, load, refusal
from tests.support import ROOT, relative_error, tiny_generator

PINNED = ROOT / "tests/data/formats/generator-v1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_the_pinned_version_1_file_gives_its_pinned_images():
    pinned = np.load(PINNED.with_suffix(".npz"))
    found = load(PINNED)(pinned["z"], pinned["c"], truncation_psi=0.7, noise_mode="const")
    torch.testing.assert_close(found, torch.from_numpy(pinned["image"]), rtol=0, atol=2e-4)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.fixed_dictionaries(
        {
            "widths": st.lists(st.integers(1, 5), min_size=1, max_size=3),
            "mapping_widths": st.lists(st.integers(1, 5), max_size=2),
            "c_dim": st.sampled_from([0, 2]),
            "label_mode": st.sampled_from(["embed", "concat"]),
            "gains": st.sampled_from([(), (("synthesis.b4.conv1.weight", 0.123),)]),
            **dict.fromkeys(("const_input", "styles", "noise", "blur", "coarse_outputs"), st.booleans()),
        }
    )
)
def test_any_architecture_survives_saving(path, config):
    G = tiny_generator(**config)
    save_generator(G, path, overwrite=True)
    again = load(path)
    assert again.config == G.config
    torch.testing.assert_close(again.state_dict(), G.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(images(again), images(G))


def test_equal_models_give_equal_bytes_whatever_their_type(path):
    G = tiny_generator()
    save_generator(G, path)
    save_generator(copy.deepcopy(G).double().requires_grad_(), path.with_name("double"))
    assert path.read_bytes() == path.with_name("double").read_bytes()


def test_nothing_is_overwritten_unasked_or_by_a_broken_model(path):
    G = tiny_generator()
    path.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        save_generator(G, path)
    G.synthesis.b4.conv1.bias[0] = torch.nan
    with pytest.raises(InputError, match=r"b4\.conv1\.bias has non-finite"):
        save_generator(G, path, overwrite=True)
    assert [file.read_text() for file in path.parent.iterdir()] == ["mine"]


def test_saving_needs_a_generator_and_a_file_name(path):
    with pytest.raises(InputError, match="cannot save a Linear"):
        save_generator(torch.nn.Linear(1, 1), path)
    with pytest.raises(InputError, match="is a folder"):
        save_generator(tiny_generator(), path.parent, overwrite=True)


def test_a_loaded_model_does_not_depend_on_its_file(path):
    save_generator(tiny_generator(), path)
    G = load(path)
    before = images(G)
    path.write_bytes(bytes(path.stat().st_size))
    assert torch.equal(images(G), before)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, tensors: header.update(version=3), "format version 3, but this release reads up to 2; upgrade"),
        (lambda header, tensors: header.pop("version"), "metadata is damaged"),
        (lambda header, tensors: header["generator"].update(attention=True), "attention"),
        (lambda header, tensors: header["generator"].update(widths=[4] * 40), "widths is"),
        (lambda header, tensors: header["generator"].update(widths=[2**23] * 3), "8,388,608 wide"),
        (lambda header, tensors: tensors.pop("mapping.w_avg"), "mapping.w_avg is missing"),
    ],
)
def test_bad_headers_and_tensors_are_named(path, change, cause):
    with safetensors.safe_open(PINNED, "pt") as file:
        header = json.loads(file.metadata()["stylegan-fast"])
    tensors = safetensors.torch.load_file(PINNED)
    change(header, tensors)
    safetensors.torch.save_file(tensors, path, {"stylegan-fast": json.dumps(header)})
    assert cause in refusal(path)


def test_the_demo_is_small_and_keeps_its_credit_when_saved_again(path):
    assert DEMO.stat().st_size < 5 * 10**6
    G = load("demo")
    assert (G.img_resolution, G.z_dim, G.w_dim, G.training) == (64, 64, 128, False)
    assert not any(parameter.requires_grad for parameter in G.parameters())
    save_generator(G, path)
    assert "voteview.com" in describe(path)["credit"]


SURGERY = {
    "torgb.weight_orig": lambda block: prune.l1_unstructured(block.torgb, "weight", 0.3),
    "conv1.affine.bias": lambda block: setattr(block.conv1, "affine", None),
    "conv1.affine.0.bias": lambda block: setattr(block.conv1, "affine", nn.Sequential(block.conv1.affine)),
    "conv1.affine.lora.bias": lambda block: block.conv1.affine.add_module("lora", nn.Linear(8, 8)),
}


@pytest.mark.parametrize("part", SURGERY)
def test_a_model_that_the_file_would_not_hold_is_refused(path, part):
    SURGERY[part]((G := tiny_generator()).synthesis.b16)
    with pytest.raises(InputError, match=f"differs from its config at synthesis.b16.{part}"):
        save_generator(G, path)
    assert not path.exists()


def test_a_parametrized_weight_is_saved_as_it_is_computed(path):
    G, z = tiny_generator(), torch.randn(2, 8)
    G.alias = G.synthesis.b4.conv0.const
    parametrizations.weight_norm(G.synthesis.b16.torgb).parametrizations.weight.original0.data.mul_(2)
    save_generator(G, path)
    assert relative_error(load(path)(z, noise_mode="const"), G(z, noise_mode="const")) < 1e-5


def test_a_block_from_a_model_with_other_gains_is_saved_as_it_runs(path):
    G = tiny_generator()
    G.synthesis.b8 = tiny_generator(gains=[("synthesis.b8.conv1.weight", 3.0)]).synthesis.b8
    sf.save_generator(G, path)
    torch.testing.assert_close(images(load(path)), images(G), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("part", "other", "place"),
    [
        ("mapping", {"mapping_slope": 0.0}, "mapping.fc0.slope"),
        ("mapping", {"normalize_latents": False}, "mapping.config.normalize_latents"),
        ("synthesis.b8", {"blur": False}, "synthesis.b8.conv0.options"),
        ("synthesis.b16.torgb", {"img_channels": 1}, "synthesis.b16.torgb.bias"),
    ],
)
def test_a_part_from_another_architecture_is_refused(path, part, other, place):
    G = tiny_generator()
    G.set_submodule(part, tiny_generator(**other).get_submodule(part))
    with pytest.raises(sf.InputError, match=f"differs from its config at {place}"):
        sf.save_generator(G, path)
    assert not path.exists()


def test_a_private_file_stays_private_and_a_folder_s_name_makes_no_file(path):
    path.touch(0o600)
    sf.save_generator(tiny_generator(), path, overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(sf.InputError, match="is a folder"):
        sf.save_generator(tiny_generator(), f"{path.parent}/new/")
