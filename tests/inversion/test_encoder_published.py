import pytest
import safetensors.torch
import torch

from stylegan_fast import CheckpointError
from stylegan_fast.inversion import encoder_published
from stylegan_fast.inversion.encoder import load_encoder
from tests.checkpoints.support import saved
from tests.support import ROOT, relative_error, tiny_generator

STORED = safetensors.torch.load_file(ROOT / "tests" / "data" / "encoders" / "published-narrow.safetensors")
STATE = {name.removeprefix("state_dict."): tensor for name, tensor in STORED.items() if name != "expected"}


def progressive(**config):
    defaults = {"styles": False, "const_input": False, "mapping_widths": (), "widths": (4, 4, 2, 2, 2, 1, 1)}
    return tiny_generator(**defaults | config)


@pytest.mark.parametrize("wrapped", [True, False])
def test_it_computes_what_the_authors_code_does(tmp_path, monkeypatch, wrapped):
    monkeypatch.setattr(encoder_published, "LEAST_CORRELATION", -1)  # random weights invert no generator
    content = {"epoch": 3, "state_dict": STATE} if wrapped else {k.removeprefix("model."): v for k, v in STATE.items()}
    encoder = load_encoder(progressive(), saved(content, tmp_path / "e.pth", _use_new_zipfile_serialization=False))
    images = (torch.arange(2 * 3 * 256 * 256, dtype=torch.float64).square() * 1e-5).sin().float().view(2, 3, 256, 256)
    images[1] *= 0.3
    assert relative_error(encoder(images), STORED["expected"]) < 1e-5


@pytest.mark.parametrize(
    ("config", "changes", "cause"),
    [
        ({}, {}, "another generator"),
        ({"widths": (4, 4)}, {}, "256 px Progressive GAN"),
        ({"z_dim": 5}, {}, "latents of 8 values, not 5"),
        ({}, {"model.inv3.conv1.weight": torch.ones(8, 7, 3, 3)}, "do not fit together"),
        ({}, {"model.inv5.conv1.weight": torch.ones(1)}, "inv5.conv1.weight has no place"),
    ],
)
def test_a_mismatch_is_refused(tmp_path, config, changes, cause):
    with pytest.raises(CheckpointError, match=rf"e\.pth: .*{cause}"):
        load_encoder(progressive(**config), saved(STATE | changes, tmp_path / "e.pth"))
