"""The folded generator against the architecture as its paper's code describes it."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

import stylegan_fast as sf
from stylegan_fast.checkpoints import describe
from tests.checkpoints.support import load, refusal, saved
from tests.metrics.support import narrow_lpips
from tests.support import KERNEL_DEVICE, relative_error


def block(**layers):
    return nn.Sequential(OrderedDict(layers))


@pytest.fixture
def original():
    """From z [N, 6, 1, 1] to 16 px, before the clamp."""
    widths, blocks = (6, 8, 8, 8, 8, 4, 4), []
    for index in range(6):
        norm = nn.BatchNorm2d(widths[index + 1])
        for tensor in (norm.weight, norm.bias, norm.running_mean):
            nn.init.normal_(tensor)
        norm.bias.data.abs_()  # float16's guard redoes a sample with many dead channels
        norm.running_var.uniform_(0.01, 0.3)[0] = 1e-4  # small enough for the epsilon to show
        norm.weight.data *= norm.running_var.sqrt()
        norm.running_mean *= 0.1
        up = nn.Upsample(scale_factor=2 if index in (2, 4) else 1)
        conv = nn.Conv2d(*widths[index : index + 2], 3 if index else 4, padding=1 if index else 3, bias=False)
        blocks.append(block(up=up, conv=conv, norm=norm, relu=nn.ReLU()))
    return block(features=nn.Sequential(*blocks), output=block(conv=nn.Conv2d(4, 3, 1))).eval().requires_grad_(False)


@pytest.fixture
def path(original, tmp_path):
    return saved(original.state_dict(), tmp_path / "wgangp.pth")


def test_images_match_and_survive_conversion(original, path, tmp_path):
    G, z = load(path), 3 * torch.randn(4, 6)
    assert describe(path)["format"] == "ganseeing WGAN-GP"
    assert relative_error(G(z), original(z[:, :, None, None])) < 1e-5
    sf.save_generator(G, tmp_path / "copy")
    assert torch.equal(load(tmp_path / "copy")(z), G(z))


def test_a_file_from_before_batch_norm_counted_its_batches(original, path, tmp_path):
    state = {f"module.{name}": tensor for name, tensor in original.state_dict().items() if "tracked" not in name}
    z = torch.randn(2, 6)
    assert torch.equal(load(saved(state, tmp_path / "old.pth"))(z), load(path)(z))


def test_the_kernels_run_it(original, path, monkeypatch):
    monkeypatch.setenv("STYLEGAN_FAST_BACKEND", "triton")
    z = torch.randn(1, 6)
    G = sf.load_generator(path, KERNEL_DEVICE, "float16")
    assert relative_error(G(z.to(KERNEL_DEVICE)), original(z[:, :, None, None])) < 3e-3
    assert G.synthesis.executor.redone == 0


def test_bytes_are_clamped_as_the_original_does(original, path):
    G, z = load(path), torch.randn(3, 6)
    clamped = original(z[:, :, None, None]).clamp(-1, 1).permute(0, 2, 3, 1)
    assert (clamped.abs() == 1).any()
    (pixels,) = sf.sample(G, latents=z.numpy(), space="z")
    assert (pixels - (clamped * 127.5 + 127.5)).abs().max() < 0.6


def test_path_length_is_that_of_the_images_before_the_clamp(original, path):
    class Unfolded(nn.Module):
        z_dim = 6

        def __init__(self):
            super().__init__()
            self.network = original.double()

        def forward(self, z):
            return self.network(z[:, :, None, None] * 6**0.5)  # from unit length to that of the z it was trained on

    ours = sf.evaluate(load(path), "ppl_zfull", samples=8, crop=False, lpips=narrow_lpips())
    truth = sf.evaluate(Unfolded(), "ppl_zfull", samples=8, crop=False, lpips=narrow_lpips().double())
    assert ours.values == pytest.approx(truth.values, rel=0.02)


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("features.2.norm.running_var", -torch.ones(8), "features.2.norm.* are not a batch norm"),
        ("features.2.norm.bias", torch.ones(1), "features.2.norm.* are not a batch norm of 8"),
        ("features.2.norm.running_var", torch.full([8], torch.inf), "running_var has non-finite"),
        ("features.1.conv.bias", torch.ones(8), "features.1.conv.bias has no place"),
        ("features.6.conv.weight", torch.ones(4, 4, 3, 3), "features.6.norm.weight is missing"),
    ],
)
def test_a_changed_architecture_is_refused(original, tmp_path, name, tensor, cause):
    assert cause in refusal(saved(original.state_dict() | {name: tensor}, tmp_path / "model.pth"))
