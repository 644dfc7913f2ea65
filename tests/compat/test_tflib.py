"""What scripts for the TensorFlow original do with `Gs`."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast import InputError, NonFiniteImageError
from stylegan_fast.compat import tflib
from tests.checkpoints.support import golden_file, networks, pickled
from tests.support import GOLDEN

BYTES = {"func": tflib.convert_images_to_uint8, "nchw_to_nhwc": True}
assert_close = functools.partial(np.testing.assert_allclose, atol=2e-4)


def load(case):
    with golden_file(case).open("rb") as file:
        return *tflib.load_networks(file, "cpu"), np.load(GOLDEN / case / "expected.npz")


@pytest.fixture(scope="module")
def small():
    return load("nvlabs-lod")[2]


@pytest.mark.parametrize("case", ["nvlabs-stylegan", "nvlabs-conditional", "nvlabs-traditional", "nvlabs-lod"])
def test_it_gives_the_original_s_results(case):
    G, D, Gs, truth = load(case)
    inputs = truth["z"].astype(np.float64), truth.get("c")
    assert Gs.input_shape == [None, truth["z"].shape[1]]
    assert Gs.output_shape == [None, *truth["image"].shape[1:]]
    for off in ({"is_validation": True}, {"truncation_psi": None}, {"truncation_cutoff": None}):
        assert_close(Gs.run(*inputs, randomize_noise=False, **off), truth["image"])
    truncation = {"truncation_psi": float(truth["psi"]), "truncation_cutoff": int(truth["cutoff"])}
    assert_close(Gs.run(*inputs, randomize_noise=False, **truncation), truth["image_psi07"])
    assert_close(Gs.components.mapping.run(*inputs)[:, 0], truth["w"])
    assert_close(G.components["mapping"].run(*inputs)[:, 0], truth["w_g"])
    assert_close(Gs.components.synthesis.run(truth["ws_mixed"], randomize_noise=False), truth["image_mixed"])
    assert_close(D.run(truth["d_input"], truth.get("d_c")).ravel(), truth["d_score"].ravel())


def test_the_defaults_truncate_eight_layers_and_draw_noise():
    _, _, Gs, truth = load("nvlabs-stylegan")
    ws, mean = Gs.components.mapping.run(truth["z"], None), Gs.get_var("dlatent_avg")
    ws[:, :8] = mean + 0.7 * (ws[:, :8] - mean)
    assert_close(
        Gs.run(truth["z"], None, randomize_noise=False), Gs.components.synthesis.run(ws, randomize_noise=False)
    )
    assert np.abs(Gs.run(truth["z"], None) - Gs.run(truth["z"], None)).max() > 0.1


def test_a_pickle_s_own_arguments_override_the_defaults(tmp_path, small):
    G, D, Gs = networks("nvlabs-lod")
    path = pickled((G, D, Gs.configure(truncation_psi=0.3, randomize_noise=False)), tmp_path / "network.pkl")
    z, truth = np.ones((1, 16)), small.clone(truncation_psi=0.3, randomize_noise=False)
    assert_close(tflib.load_networks(path, "cpu")[2].run(z, None), truth.run(z, None))
    assert_close(truth.run(z, None), small.run(z, None, truncation_psi=0.3, randomize_noise=False))


def test_progressive_gan_is_not_truncated_and_takes_its_old_arguments():
    _, _, Gs, truth = load("tkarras-progan")
    labels = np.zeros([len(truth["z"]), *Gs.input_shapes[1][1:]])
    assert_close(Gs.run(truth["z"], labels), truth["image"])
    images = Gs.run(truth["z"], labels, out_mul=127.5, out_add=127.5, out_dtype=np.uint8)
    assert images.dtype == np.uint8
    assert_close(images, np.clip(truth["image"] * 127.5 + 127.5, 0, 255), atol=0.53)


@given(st.integers(0, 5), st.sampled_from([None, 1, 2, 8]), st.booleans(), st.sampled_from([{}, {"shrink": 2}]))
def test_minibatches_and_bytes(small, count, minibatch_size, nhwc, extra):
    z, shrink = np.random.RandomState(count).randn(count, 16), extra.get("shrink", 1)
    floats = small.run(z, None, randomize_noise=False)
    floats = floats.reshape(count, 3, 32 // shrink, shrink, 32 // shrink, shrink).mean((3, 5))
    transform = BYTES | {"nchw_to_nhwc": nhwc} | extra
    images = small.run(z, None, randomize_noise=False, minibatch_size=minibatch_size, output_transform=transform)
    assert images.dtype == np.uint8
    assert_close(images.transpose(0, 3, 1, 2) if nhwc else images, np.clip(floats * 127.5 + 127.5, 0, 255), atol=0.53)


def test_the_real_tflib_s_transform_is_recognised(small):
    def convert_images_to_uint8(images, nchw_to_nhwc):
        raise AssertionError("this one would need TensorFlow")

    convert_images_to_uint8.__module__ = "dnnlib.tflib.tfutil"
    run = functools.partial(small.run, np.ones((1, 16)), None, randomize_noise=False)
    assert np.array_equal(run(output_transform=BYTES | {"func": convert_images_to_uint8}), run(output_transform=BYTES))


def test_a_clone_has_live_variables_of_its_own(small):
    clone, z = small.clone(), np.ones((1, 16))
    before = small.run(z, None, randomize_noise=False)
    noise = [var for name, var in clone.components.synthesis.vars.items() if name.startswith("noise")]
    values = tflib.run(noise)
    assert [value.shape for value in values] == [(1, 1, size, size) for size in (4, 4, 8, 8, 16, 16, 32, 32)]
    tflib.set_vars({var: np.zeros(var.shape.as_list()) for var in noise})
    assert_close(clone.run(z, None, randomize_noise=False), small.run(z, None, use_noise=False))
    assert_close(small.run(z, None, randomize_noise=False), before)
    tflib.set_vars(dict(zip(noise, values, strict=True)))
    assert_close(clone.run(z, None, randomize_noise=False), before)
    clone.set_var("lod", 3)
    assert len(np.unique(clone.run(z, None)[0, 0])) == 16


def test_get_output_for_is_differentiable(small):
    ws = torch.randn(1, 8, 16, requires_grad=True)
    images = small.components.synthesis.get_output_for(ws, randomize_noise=False)
    assert torch.autograd.grad(images.sum(), ws)[0].any()
    assert_close(tflib.run(images), small.components.synthesis.run(ws.detach().numpy(), randomize_noise=False))


def test_init_tf_seeds_the_noise(small):
    runs = []
    for _ in range(2):
        tflib.init_tf({"rnd.np_random_seed": 1000})
        runs.append(small.run(np.random.randn(1, 16), None))
    assert np.array_equal(*runs)


def test_print_layers_counts_the_parameters(small, capsys):
    small.print_layers()
    assert capsys.readouterr().out.split()[-1] == f"{sum(p.numel() for p in small.module.parameters()):,}"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda Gs, z: Gs.run(z, None, is_training=True), "is_training=True is not supported"),
        (lambda Gs, z: Gs.clone(resolution=64), "resolution=64 is not supported"),
        (lambda Gs, z: Gs.run(z), "labels may be None"),
        (lambda Gs, z: Gs.run(z[:, :5], None), r"z has shape \[1, 5\]"),
        (lambda Gs, z: Gs.run(z, None, minibatch_size=0), "minibatch_size is 0"),
        (lambda Gs, z: Gs.get_var("G_mapping/Dense0/weight"), "parameters of its .module"),
        (lambda Gs, z: Gs.set_var("dlatent_avg", z), r"dlatent_avg has shape \[16\], not \[1, 16\]"),
    ],
)
def test_mistakes_are_named(small, call, message):
    with pytest.raises(InputError, match=message):
        call(small, np.ones((1, 16)))


@pytest.mark.parametrize("transform", [BYTES, BYTES | {"shrink": 2}])
def test_nan_never_becomes_a_black_image(small, transform):
    with pytest.raises(NonFiniteImageError):
        small.run(np.full((1, 16), np.nan), None, output_transform=transform)
