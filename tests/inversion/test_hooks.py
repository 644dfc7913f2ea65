"""An inversion follows a hook, or refuses it."""

import pytest
import torch
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.inversion import Inverter, write_inversions
from stylegan_fast.inversion.encoder_training import train_encoder
from tests.sampling.images import assert_same_images, to_bytes
from tests.support import tiny_generator

QUICK = {"steps": 1, "perceptual_weight": 0}


def hooked(part, hook=lambda module, inputs, output: -output):
    G = tiny_generator()
    G.get_submodule(part).register_forward_hook(hook)
    return G


@pytest.mark.parametrize(("part", "method"), [("synthesis", "w+"), ("synthesis.b8", "w"), ("synthesis.b8.conv1", "w")])
def test_a_hook_that_a_method_reaches_shows_in_its_result(part, method):
    G = hooked(part)
    found = sf.invert(G, Image.new("RGB", (16, 16)), method=method, **QUICK)
    assert_same_images(found.images, to_bytes(G.synthesis(found.ws, noise_mode="const")))


def test_a_hook_that_would_be_passed_over_is_refused(tmp_path):
    with pytest.raises(sf.InputError, match="a hook"):
        Inverter(hooked("synthesis"), method="w", **QUICK)
    with pytest.raises(sf.InputError, match="a hook"):
        train_encoder(hooked("synthesis.b8"), tmp_path / "encoder", steps=1)


@pytest.mark.parametrize(
    ("part", "hook"),
    [("synthesis", lambda *call: None), ("synthesis.b16", lambda *call: call[2] + torch.randn_like(call[2]))],
)
def test_a_hook_may_look_or_be_random(part, hook):
    assert len(sf.invert(hooked(part, hook), Image.new("RGB", (16, 16)), method="w", **QUICK).images) == 1


def test_a_result_is_not_taken_for_that_of_a_hooked_model(tmp_path):
    Image.new("RGB", (16, 16)).save(photo := tmp_path / "photo.png")
    write_inversions(tiny_generator(), photo, tmp_path / "out", **QUICK)
    with pytest.raises(sf.InputError, match="hooks"):
        write_inversions(hooked("synthesis.b8.conv1"), photo, tmp_path / "out", **QUICK)
