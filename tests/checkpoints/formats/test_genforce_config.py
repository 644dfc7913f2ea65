"""A genforce run's checkpoints, whose options are in the config.json beside them."""

import json
import math

import pytest
import torch

import stylegan_fast as sf
from tests.checkpoints.support import expected, golden_file, images, load, refusal, saved, state_dict

SIZES = {"stylegan": 128, "pggan": 32}


def write_run(folder, kind, networks, **options):
    model = {"gan_type": kind, "resolution": SIZES[kind], **options}
    config = {"modules": {name: {"model": model} for name in ("generator", "discriminator")}}
    (folder / "config.json").write_text(json.dumps(config, indent=4))
    return saved({"models": networks}, folder / "checkpoint_iter005000.pth")


def without_wscale(state, linear):
    """The same network, with its gains in its weights. Those whose names hold one of `linear` have no ReLU after."""
    return {
        name: tensor * math.sqrt((1 if any(part in name for part in linear) else 2) / tensor[0].numel())
        if name.endswith(".weight") and tensor.ndim > 1
        else tensor
        for name, tensor in state.items()
    }


def assert_golden(path, kind):
    torch.testing.assert_close(images(load(path)), images(load(golden_file(f"genforce-{kind}"))), rtol=0, atol=2e-4)


def test_stylegans_fusing_and_mapping_rate(tmp_path):
    state = state_dict("genforce-stylegan")
    state["synthesis.layer10.weight"] = state["synthesis.layer10.weight"].flip(2, 3)
    state |= {name: tensor * 0.01 for name, tensor in state.items() if name.startswith("mapping.")}
    path = write_run(tmp_path, "stylegan", {"generator_smooth": state}, fused_scale=False, mapping_lr_mul=1)
    assert_golden(path, "stylegan")
    (tmp_path / "zoo").mkdir()
    (link := tmp_path / "zoo" / "best.pth").symlink_to(path)
    assert_golden(link, "stylegan")


@pytest.mark.parametrize(("kind", "last"), [("stylegan", "layer12."), ("pggan", "layer8.")])
def test_both_networks_without_wscale(tmp_path, kind, last):
    whole, given = torch.load(golden_file(f"genforce-{kind}"), weights_only=True), expected(f"genforce-{kind}")
    networks = {
        "generator_smooth": without_wscale(whole["generator_smooth"], ("output", "style")),
        "discriminator": without_wscale(whole["discriminator"], (last,)),
    }
    assert_golden(path := write_run(tmp_path, kind, networks, use_wscale=False), kind)
    score = sf.load_discriminator(path, "cpu")(given["d_input"])
    torch.testing.assert_close(score, given["d_score"], rtol=0, atol=2e-4)


def test_labels_and_groups(tmp_path):
    G = load(write_run(tmp_path, "pggan", {"generator": state_dict("genforce-pggan")}, label_size=3))
    assert (G.z_dim, G.c_dim) == (13, 3)
    whole = torch.load(golden_file("genforce-pggan"), weights_only=True)
    path = write_run(tmp_path, "pggan", {"discriminator": whole["discriminator"]}, minibatch_std_group_size=2)
    assert sf.load_discriminator(path, "cpu").config.mbstd_group == 2
    plain = whole["discriminator"] | {"layer6.weight": whole["discriminator"]["layer6.weight"][:, :-1]}
    path = write_run(tmp_path, "pggan", {"discriminator": plain}, minibatch_std_group_size=1)
    assert sf.load_discriminator(path, "cpu").b4.mbstd is None


def test_a_discriminator_is_not_fused_just_because_its_generator_is(tmp_path):
    whole = torch.load(golden_file("genforce-pggan"), weights_only=True)
    fused = {f"layer{at}.weight": whole["generator"][f"layer{at}.weight"].transpose(0, 1) for at in (2, 4, 6)}
    networks = {"generator": whole["generator"] | fused, "discriminator": whole["discriminator"]}
    D, given = sf.load_discriminator(write_run(tmp_path, "pggan", networks), "cpu"), expected("genforce-pggan")
    torch.testing.assert_close(D(given["d_input"]), given["d_score"], rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("kind", "other"),
    [
        *[("pggan", {name: value}) for name, value in (("resolution", 64), ("gan_type", "stylegan"))],
        *[("pggan", {name: value}) for name, value in (("fused_scale", True), ("label_size", 3))],
        *[("stylegan", {name: 7}) for name in ("mapping_layers", "w_space_dim", "label_size")],
    ],
)
def test_another_models_options_are_ignored(tmp_path, kind, other):
    networks, given = torch.load(golden_file(f"genforce-{kind}"), weights_only=True), expected(f"genforce-{kind}")
    assert_golden(path := write_run(tmp_path, kind, networks, use_wscale=False, **other), kind)
    score = sf.load_discriminator(path, "cpu")(given["d_input"])
    torch.testing.assert_close(score, given["d_score"], rtol=0, atol=2e-4)


def test_options_that_agree_with_the_tensors_are_honoured(tmp_path):
    config = load(golden_file("genforce-stylegan")).config
    sizes = {"w_space_dim": config.w_dim, "mapping_layers": len(config.mapping_widths), "label_size": 0}
    path = write_run(tmp_path, "stylegan", {"generator": state_dict("genforce-stylegan")}, final_tanh=True, **sizes)
    assert "final_tanh=True" in refusal(path)


def test_another_tools_config_is_ignored_and_a_damaged_one_named(tmp_path):
    path = write_run(tmp_path, "pggan", {"generator": state_dict("genforce-pggan")})
    (tmp_path / "config.json").write_text('{"modules": ["a"]}')
    assert_golden(path, "pggan")
    (tmp_path / "config.json").write_text('{"modules": {"gen')
    assert "config.json cannot be read" in refusal(path)
    assert_golden(saved(state_dict("genforce-pggan"), tmp_path / "downloaded.pth"), "pggan")


@pytest.mark.parametrize(
    ("options", "cause"), [({"final_tanh": True}, "final_tanh=True"), ({"use_wscale": "no"}, "use_wscale as 'no'")]
)
def test_options_that_cannot_be_honoured_are_named(tmp_path, options, cause):
    assert cause in refusal(write_run(tmp_path, "pggan", {"generator": state_dict("genforce-pggan")}, **options))


def test_a_slimmed_or_linked_checkpoint_keeps_its_options(tmp_path):
    state = state_dict("genforce-stylegan")
    state |= {name: tensor * 0.01 for name, tensor in state.items() if name.startswith("mapping.")}
    path = write_run(tmp_path, "stylegan", {"generator_smooth": state}, mapping_lr_mul=1)
    assert_golden(saved({"generator_smooth": state}, tmp_path / "slim.pth"), "stylegan")
    (tmp_path / "blobs").mkdir()
    path.symlink_to(path.rename(tmp_path / "blobs" / "0123"))
    assert_golden(path, "stylegan")
    (tmp_path / "config.json").write_text("// another tool's")
    assert_golden(saved(state_dict("genforce-stylegan"), tmp_path / "zoo.pth"), "stylegan")
