"""Forms of the PyTorch formats that the reference files do not show."""

import re

import pytest
import torch

from stylegan_fast.checkpoints.formats import genforce
from stylegan_fast.models.blueprint import build_generator
from tests.checkpoints.support import golden_file, images, load, refusal, saved, state_dict


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def assert_same(generator, case):
    torch.testing.assert_close(images(generator), images(load(golden_file(case))), rtol=0, atol=2e-4)


def test_fused_genforce_pggan_shows_in_its_shapes(path):
    state = state_dict("genforce-pggan")
    for index in (2, 4, 6):
        state[f"layer{index}.weight"] = state[f"layer{index}.weight"].transpose(0, 1).flip(2, 3)
    assert_same(load(saved(state, path)), "genforce-pggan")


def test_genforce_pggan_takes_its_labels_from_the_discriminator(path):
    content = {"generator": state_dict("genforce-pggan"), "discriminator": {"layer8.bias": torch.zeros(4)}}
    G = load(saved(content, path))
    assert (G.z_dim, G.c_dim, G.config.label_mode) == (13, 3, "normalize_then_concat")


def test_lernapparat_file_without_blur_kernels_is_ambiguous(path):
    state = {name: tensor for name, tensor in state_dict("lernapparat").items() if not name.endswith(".kernel")}
    assert "no blur kernels" in refusal(saved(state, path))


def test_genforce_settings_that_no_file_stores():
    state = state_dict("genforce-stylegan")
    state["synthesis.layer10.weight"] = state["synthesis.layer10.weight"].flip(2, 3)
    state |= {name: tensor * 0.01 for name, tensor in state.items() if name.startswith("mapping.")}
    assert_same(
        build_generator(genforce.read_stylegan(state, fused_scale=False, mapping_lr_mul=1)), "genforce-stylegan"
    )


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("synthesis.layer0.apply_noise.noise", torch.zeros(1, 16, 1, 1), "noise_type='channel'"),
        ("truncation.w_avg", torch.zeros(24 * 12), "repeat_w=False"),
        ("synthesis.layer2.blur.kernel", torch.ones(16, 1, 3, 3) / 9, "blur.kernel is not the [1, 2, 1] blur"),
        ("synthesis.attention.weight", torch.zeros(3), "synthesis.attention.weight has no place"),
        ("synthesis.layer3.bias", torch.zeros(5), "has shape [5], but this architecture needs [16]"),
        ("synthesis.layer3.bias", torch.zeros(16, dtype=torch.int8), "not floating point"),
        ("synthesis.lod", torch.tensor(9.0), "lod is 9.0"),
    ],
)
def test_modified_architectures_are_refused(path, name, tensor, cause):
    assert cause in refusal(saved(state_dict("genforce-stylegan") | {name: tensor}, path))


def test_interfacegan_pggan(path):
    state = {
        re.sub(r"bias$", "wscale.bias", re.sub(r"weight$", "conv.weight", name)): tensor
        for name, tensor in state_dict("genforce-pggan").items()
    }
    state["layer6.weight"] = state.pop("layer6.conv.weight").flip(2, 3).permute(2, 3, 1, 0)  # fused
    assert_same(load(saved(state, path)), "genforce-pggan")


def test_interfacegan_does_not_blend_levels(path):
    state = state_dict("interfacegan") | {
        "synthesis.lod": torch.tensor(1.5),
        "truncation.truncation": torch.ones(1, 12, 1),
    }
    assert load(saved(state, path)).config.lod == 1


def test_older_ganseeing_names(path):
    state = {
        re.sub(r"layer(\d+)", lambda m: f"features.{int(m[1]) - 1}", name).replace("_32x32", ""): tensor
        for name, tensor in state_dict("ganseeing").items()
    }
    assert_same(load(saved({"state_dict": state}, path)), "ganseeing")


def rosinality_trained(levels):
    state = state_dict("rosinality")
    for name in state:
        if (match := re.match(r"generator\.progression\.(\d)\.noise", name)) and int(match[1]) not in levels:
            state[name] = torch.zeros_like(state[name])
    return state


@pytest.mark.parametrize(
    ("blocks", "name", "resolution"),
    [(3, "140000.model", 16), (3, "train_step-2.model", 16), (9, "train_step-4.model", 32), (9, "final.model", 1024)],
)
def test_rosinality_resolution_is_the_finest_trained(tmp_path, blocks, name, resolution):
    assert load(saved(rosinality_trained(range(blocks)), tmp_path / name)).img_resolution == resolution
    (tmp_path / "latest.model").symlink_to(name)
    assert load(tmp_path / "latest.model").img_resolution == resolution


@pytest.mark.parametrize("levels", [(), (0, 2)])
def test_rosinality_resolution_is_asked_for_where_unclear(path, levels):
    assert "--resolution" in refusal(saved(rosinality_trained(levels), path))
    assert load(path, resolution=8).img_resolution == 8


def test_impossible_resolutions():
    assert "resolution is 100; this generator has 4, 8" in refusal(golden_file("rosinality"), resolution=100)
    assert "resolution is 64, but the file's generator is 32 px" in refusal(golden_file("ganseeing"), resolution=64)
    assert load(golden_file("ganseeing"), resolution=32).img_resolution == 32


@pytest.mark.parametrize("case", ["genforce-stylegan", "genforce-pggan", "interfacegan", "lernapparat", "ganseeing"])
def test_any_missing_tensor_is_named(path, case):
    state = state_dict(case)
    one_of_each = {re.sub(r"\d+", "", name): name for name in state if not name.endswith(".kernel")}
    for missing in one_of_each.values():
        cause = refusal(saved({name: tensor for name, tensor in state.items() if name != missing}, path))
        assert "is missing" in cause
        assert missing.rpartition(".")[0] in cause


def test_noise_and_mean_w_that_are_not_stored_do_not_depend_on_the_global_seed():
    first = images(load(golden_file("lernapparat")))
    torch.manual_seed(5)
    assert torch.equal(images(load(golden_file("lernapparat"))), first)
