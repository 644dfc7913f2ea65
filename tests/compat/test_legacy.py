"""What scripts for stylegan2-ada-pytorch do with a generator."""

import copy
import gzip
import io

import numpy as np
import pytest
import torch

from stylegan_fast import CheckpointError
from stylegan_fast.compat import legacy
from tests.checkpoints.support import CASES, expected, golden_file
from tests.support import relative_error

CASE = "nvlabs-conditional"


@pytest.fixture
def G():
    return legacy.load_network_pkl(golden_file("nvlabs-lod"))["G_ema"]


@pytest.mark.parametrize("case", ["nvlabs-stylegan", CASE, "genforce-stylegan", "rosinality"])
def test_a_snapshot_gives_its_three_networks(case):
    with golden_file(case).open("rb") as file:
        data, truth = legacy.load_network_pkl(file), expected(case)
    assert list(data) == ["G", "D", "G_ema", "training_set_kwargs", "augment_pipe"]
    for name, key in (("G", "w_g"), ("G_ema", "w")):
        torch.testing.assert_close(data[name].mapping(truth["z"], truth.get("c"))[:, 0], truth[key], atol=2e-4, rtol=0)
    scores = data["D"](truth["d_input"], truth.get("d_c"))
    torch.testing.assert_close(scores.flatten(), truth["d_score"].flatten(), atol=2e-4, rtol=0)


def test_a_lone_generator_is_copied_and_has_no_discriminator():
    data = legacy.load_network_pkl(golden_file("interfacegan"), force_fp16=True)
    assert data["D"] is None
    assert data["G"].precision == "float16"
    assert data["G"].mapping.fc0.weight is not data["G_ema"].mapping.fc0.weight
    torch.testing.assert_close(data["G"].state_dict(), data["G_ema"].state_dict())


def test_any_binary_stream_loads(tmp_path):
    content, packed = golden_file(CASE).read_bytes(), tmp_path / "network.pkl.gz"
    packed.write_bytes(gzip.compress(content))
    truth = legacy.load_network_pkl(str(golden_file(CASE)))["G_ema"].state_dict()
    for stream in (io.BytesIO(content), gzip.open(packed)):  # noqa: SIM115
        with stream:
            torch.testing.assert_close(legacy.load_network_pkl(stream)["G_ema"].state_dict(), truth)


def test_wrong_files_are_named():
    with pytest.raises(CheckpointError, match="an HTML page"):
        legacy.load_network_pkl(io.BytesIO(b"<!DOCTYPE html><html>Quota exceeded</html>"))
    with golden_file(CASE).open() as text, pytest.raises(CheckpointError, match=r"network\.pkl is open as text"):
        legacy.load_network_pkl(text)


def test_generating_and_mixing(G):
    z = torch.from_numpy(np.random.RandomState(1).randn(2, G.z_dim))
    images = G(z=z, c=torch.zeros([2, G.c_dim]), truncation_psi=0.5, noise_mode="const")
    ws = G.mapping.w_avg + (G.mapping(z, None) - G.mapping.w_avg) * 0.5
    assert (images.dtype, images.shape) == (torch.float32, (2, G.img_channels, G.img_resolution, G.img_resolution))
    assert relative_error(G.synthesis(ws=ws, noise_mode="const", force_fp32=True), images) < 1e-5
    ws[0, [0, 1]] = ws[1, [0, 1]]
    mixed = G.synthesis(ws, noise_mode="const")
    assert relative_error(mixed[:1], images[:1]) > 0.01
    assert relative_error(mixed[1:], images[1:]) < 1e-5


def test_a_projector_optimises_the_noise_buffers_of_a_copy(G):
    original, G = G, copy.deepcopy(G).eval().requires_grad_(False).to("cpu")
    kept, ws = copy.deepcopy(original.state_dict()), G.mapping(torch.randn(1, G.z_dim), None)
    target = G.synthesis(ws, noise_mode="const")
    maps = [buffer for name, buffer in G.synthesis.named_buffers() if name.endswith(".noise_const")]
    assert [tuple(buffer.shape) for buffer in maps] == [(size, size) for size in (4, 4, 8, 8, 16, 16, 32, 32)]
    optimizer, losses = torch.optim.Adam(maps, lr=0.1), []
    for buffer in maps:
        buffer[:] = torch.randn_like(buffer)
        buffer.requires_grad = True
    for _ in range(20):
        optimizer.zero_grad()
        losses.append((G.synthesis(ws, noise_mode="const") - target).square().mean())
        losses[-1].backward()
        optimizer.step()
        with torch.no_grad():
            for buffer in maps:
                buffer -= buffer.mean()
    assert losses[-1] < losses[0] / 2
    torch.testing.assert_close(original.state_dict(), kept, atol=0, rtol=0)


def test_tuned_weights_show_in_later_images(G):
    ws, other = G.mapping(torch.randn(2, G.z_dim), None).chunk(2)
    target, before = G.synthesis(other, noise_mode="const"), G.synthesis(ws, noise_mode="const")
    optimizer = torch.optim.Adam(G.requires_grad_(True).parameters(), lr=0.02)
    for _ in range(20):
        optimizer.zero_grad()
        (G.synthesis(ws, noise_mode="const", force_fp32=True) - target).square().mean().backward()
        optimizer.step()
    with torch.no_grad():
        assert relative_error(G.synthesis(ws, noise_mode="const"), target) < relative_error(before, target) / 2


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_a_trace_takes_new_latents_and_draws_new_noise(G):
    examples, z = [torch.zeros(2, G.z_dim), torch.zeros(2, 0)], torch.randn(2, G.z_dim)
    traced = torch.jit.trace(lambda z, c: G(z=z, c=c), examples, check_trace=False)
    torch.manual_seed(1)
    first, second = traced(z, examples[1]), traced(z, examples[1])
    torch.manual_seed(1)
    assert relative_error(first, G(z, None)) < 1e-5
    assert relative_error(first, second) > 0.01


def test_an_open_file_is_read_even_if_its_name_has_passed_to_another(tmp_path):
    (path := tmp_path / "latest.pth").write_bytes(golden_file("genforce-stylegan").read_bytes())
    with path.open("rb") as file:
        path.unlink()
        path.write_bytes(golden_file("genforce-pggan").read_bytes())
        assert legacy.load_network_pkl(file)["G_ema"].config.styles


def test_a_size_can_be_given_for_a_file_that_stores_none():
    (case,) = (case for case in CASES if "rosinality" in case)
    assert legacy.load_network_pkl(io.BytesIO(golden_file(case).read_bytes()), resolution=16)["G"].img_resolution == 16
