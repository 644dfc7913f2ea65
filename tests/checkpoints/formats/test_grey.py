"""Grey networks, whose axes of size one let a weight be stored transposed with the right number of values."""

import re

import pytest
import torch

import stylegan_fast as sf
from tests.checkpoints.support import golden_file, images, load, networks, pickled, refusal, saved, state_dict

COLOUR_LAYERS = r"(^|\.)(output\d|input\d|to_rgb|from_rgb)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def greyed(state):
    """With only the red channel's weights."""
    return {
        name: tensor[tuple(slice(1 if size == 3 else None) for size in tensor.shape)]
        if re.search(COLOUR_LAYERS, name)
        else tensor
        for name, tensor in state.items()
    }


def transposed(state, name):
    return state | {name: state[name].transpose(0, 1)}


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("genforce-stylegan", "input1.weight"),
        ("genforce-pggan", "input1.weight"),
        ("rosinality", "from_rgb.8.0.conv.weight_orig"),
    ],
)
def test_a_transposed_from_rgb_is_refused(path, case, name):
    colour = sf.load_discriminator(golden_file(case), "cpu")
    state, size = greyed(torch.load(golden_file(case), weights_only=True)["discriminator"]), colour.img_resolution
    red = torch.randn(4, 1, size, size, generator=torch.Generator().manual_seed(0))
    grey = sf.load_discriminator(saved(state, path), "cpu", resolution=size)
    padded = torch.cat([red * 3**0.5, 0 * red, 0 * red], 1)  # the gain goes by the fan-in
    torch.testing.assert_close(grey(red), colour(padded), rtol=0, atol=2e-4)
    with pytest.raises(sf.CheckpointError, match=r"fromrgb\.weight has shape \[1, \d+, 1, 1\].*transposed"):
        sf.load_discriminator(saved(transposed(state, name), path), "cpu", resolution=size)


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("genforce-stylegan", "synthesis.output1.weight"),
        ("genforce-pggan", "output1.weight"),
        ("interfacegan", "synthesis.output1.conv.weight"),
        ("rosinality", "generator.to_rgb.1.conv.weight_orig"),
    ],
)
def test_a_transposed_to_rgb_is_refused(path, case, name):
    state, path = greyed(state_dict(case)), path.with_name(golden_file(case).name)  # rosinality's names give the size
    torch.testing.assert_close(images(load(saved(state, path))), images(load(golden_file(case)))[:, :1])
    assert re.search(r"b8\.torgb\.weight has shape .*transposed", refusal(saved(transposed(state, name), path)))


@pytest.mark.parametrize(("part", "loader"), [(1, sf.load_discriminator), (2, sf.load_generator)])
def test_a_transposed_layer_in_a_tensorflow_pickle_is_refused(path, part, loader):
    def grey(name, value):
        return value[tuple(slice(1 if size == 3 else None) for size in value.shape)] if "RGB" in name else value

    network = networks("nvlabs-lod")[part].configure(num_channels=1).edit(grey)
    assert loader(pickled(network, path), "cpu").img_channels == 1
    network.edit(lambda name, value: value.swapaxes(2, 3) if name.endswith("RGB_lod1/weight") else value)
    with pytest.raises(sf.CheckpointError, match=r"rgb\.weight has shape .*transposed"):
        loader(pickled(network, path), "cpu")


def test_rosinalitys_noise_strengths_keep_their_gain_when_transposed(path):
    state = transposed(state_dict("rosinality"), "generator.progression.1.noise1.weight_orig")
    path = path.with_name(golden_file("rosinality").name)
    assert torch.equal(images(load(saved(state, path))), images(load(golden_file("rosinality"))))
