"""Each option is checked by restating a reference network with it, so that its images must stay the same."""

import math

import numpy as np
import pytest
import torch

from stylegan_fast.checkpoints import describe
from tests.checkpoints.support import golden_file, images, load, networks, pickled, refusal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "network.pkl"


def assert_same(path, case):
    torch.testing.assert_close(images(load(path)), images(load(golden_file(case))), rtol=0, atol=2e-4)


@pytest.mark.parametrize(("version", "protocol"), [(2, 2), (3, 3), (4, 4), (4, 5)])
def test_state_versions_and_pickle_protocols(path, version, protocol):
    nets = networks("nvlabs-lod")
    for part in nets[2].parts():
        part.version = version
    assert_same(pickled(nets, path, protocol), "nvlabs-lod")


@pytest.mark.parametrize("pack", [lambda nets: nets[2], list, lambda nets: {"G": nets[0], "G_ema": nets[2]}])
def test_other_packings_give_the_averaged_network(path, pack):
    assert_same(pickled(pack(networks("nvlabs-lod")), path), "nvlabs-lod")


@pytest.mark.parametrize("change", [np.asfortranarray, lambda v: v.astype(">f4"), lambda v: v.astype("f8")])
@pytest.mark.parametrize("protocol", [4, 5])
def test_array_layouts(path, change, protocol):
    Gs = networks("nvlabs-lod")[2].edit(lambda _, value: change(value) if value.ndim else value)
    assert_same(pickled(Gs, path, protocol), "nvlabs-lod")


def test_fusing_flips_the_upsampling_kernels(path):
    Gs = networks("nvlabs-lod")[2].configure(fused_scale=True)
    Gs.edit(lambda name, value: value[::-1, ::-1] if name.endswith("Conv0_up/weight") else value)
    assert_same(pickled(Gs, path), "nvlabs-lod")


def test_not_fusing_at_128(path):
    Gs = networks("nvlabs-stylegan")[2].configure(fused_scale=False)
    Gs.edit(lambda name, value: value[::-1, ::-1] if name == "128x128/Conv0_up/weight" else value)
    assert_same(pickled(Gs, path), "nvlabs-stylegan")


@pytest.mark.parametrize("case", ["nvlabs-dense-input", "nvlabs-progan"])
def test_without_wscale(path, case):
    def fold(name, value):
        if not name.endswith("weight"):
            return value
        gain = 1 if "StyleMod" in name or "ToRGB" in name else 2**0.5 / (4 if name == "4x4/Dense/weight" else 1)
        return value * (gain / math.sqrt(math.prod(value.shape[:-1])))

    assert_same(pickled(networks(case)[2].configure(use_wscale=False).edit(fold), path), case)


def test_mapping_lrmul(path):
    Gs = networks("nvlabs-lod")[2].configure(mapping_lrmul=1)
    Gs.edit(lambda name, value: value * 0.01 if name.startswith("Dense") else value)
    assert_same(pickled(Gs, path), "nvlabs-lod")


def test_a_2018_network_saved_again_by_stylegan_keeps_its_layout(path):
    Gs = networks("tkarras-progan")[2]
    Gs.version = 3
    assert_same(pickled(Gs, path), "tkarras-progan")


def test_fixed_structure_has_one_output_and_no_level_of_detail(path):
    Gs = networks("nvlabs-lod")[2].configure(structure="fixed")
    Gs.edit(lambda name, value: None if name.startswith("ToRGB") and "lod0" not in name else value)
    z = torch.randn(2, 16)
    finest = load(golden_file("nvlabs-lod"))(z, noise_mode="const", lod=0)
    assert torch.equal(load(pickled(Gs, path))(z, noise_mode="const"), finest)


@pytest.mark.parametrize(
    ("case", "argument", "field"),
    [
        ("nvlabs-lod", {"nonlinearity": "relu"}, {"slope": 0}),
        ("nvlabs-lod", {"mapping_nonlinearity": "relu"}, {"mapping_slope": 0}),
        ("nvlabs-lod", {"blur_filter": None}, {"blur": False}),
        ("nvlabs-lod", {"normalize_latents": False}, {"normalize_latents": False}),
        ("nvlabs-lod", {"use_pixel_norm": 1}, {"pixel_norm": True}),
        ("nvlabs-lod", {"use_instance_norm": False}, {"instance_norm": False}),
        ("nvlabs-lod", {"dtype": "float16", "truncation_psi": 0.5, "style_mixing_prob": None}, {}),
        ("nvlabs-progan", {"use_leakyrelu": False}, {"slope": 0}),
        ("nvlabs-progan", {"use_pixelnorm": False}, {"pixel_norm": False}),
        ("nvlabs-progan", {"normalize_latents": False}, {"normalize_latents": False}),
        ("nvlabs-progan", {"mbstd_group_size": 16}, {}),
    ],
)
def test_arguments_reach_the_config(path, case, argument, field):
    config = describe(pickled(networks(case)[2].configure(**argument), path))["config"]
    assert config == describe(golden_file(case))["config"] | field


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        ("nvlabs-lod", "blur_filter", [1, 3, 3, 1]),
        ("nvlabs-lod", "nonlinearity", "tanh"),
        ("nvlabs-lod", "resolution_h", 16),
        ("nvlabs-lod", "resolution", 2**40),
        ("nvlabs-lod", "mapping_layers", 3),
        ("nvlabs-lod", "fmap_max", 10),
        ("nvlabs-lod", "fmap_base", float("nan")),
        ("nvlabs-lod", "mapping_lrmul", "0.01"),
        ("nvlabs-lod", "label_size", 2),
        ("nvlabs-progan", "pixelnorm_epsilon", 1e-4),
    ],
)
def test_other_arguments_are_refused_by_name(path, case, name, value):
    assert name in refusal(pickled(networks(case)[2].configure(**{name: value}), path))


def with_source(network, **signatures):
    for part in network.parts():
        part.build_module_src = "raise SystemExit\n" + "".join(
            f"def {name}(x, {signatures.get(name, 'dtype=None and 1, is_training=False')}, **_kwargs): pass\n"
            for name in ("G_style", "G_mapping", "G_synthesis")
        )
    return network


def test_defaults_edited_in_the_source_are_read_without_running_it(path):
    Gs = with_source(networks("nvlabs-lod")[2], G_synthesis="nonlinearity='relu', resolution=1024")
    assert load(pickled(Gs, path)).config.slope == 0


def test_components_that_disagree_are_refused(path):
    Gs = with_source(networks("nvlabs-lod")[2], G_synthesis="use_wscale=False", G_mapping="use_wscale=True")
    assert "use_wscale differs" in refusal(pickled(Gs, path))


def test_an_unknown_argument_matters_only_if_the_source_mentions_it(path):
    Gs = networks("nvlabs-lod")[2].configure(min_h=4)
    assert_same(pickled(with_source(Gs), path), "nvlabs-lod")
    assert "min_h" in refusal(pickled(with_source(Gs, G_synthesis="min_h=4"), path))


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"build_func_name": "G_main", "version": 4}, "StyleGAN2"),
        ({"build_func_name": "G_main", "version": 5}, "StyleGAN2-ADA"),
        ({"build_func_name": "G_mine"}, "built by G_mine"),
        ({"version": 1}, "version 1"),
        ({"variables": None}, "damaged"),
    ],
)
def test_other_networks_are_named(path, attributes, cause):
    Gs = networks("nvlabs-lod")[2]
    vars(Gs).update(attributes)
    assert cause in refusal(pickled(Gs, path))


def test_a_discriminator_alone_is_named(path):
    assert "D_basic" in refusal(pickled(networks("nvlabs-lod")[1], path))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda value: None, "8x8/Conv1/weight is missing"),
        (lambda value: value * np.nan, "8x8/Conv1/weight has non-finite values"),
        (lambda value: value[0], "8x8/Conv1/weight has shape [3, 12, 12]"),
        (lambda value: value.astype(object), "not floating point"),
    ],
)
def test_bad_variables_are_named(path, change, cause):
    Gs = networks("nvlabs-lod")[2].edit(lambda name, value: change(value) if name == "8x8/Conv1/weight" else value)
    assert cause in refusal(pickled(Gs, path))
