"""Inception and DINOv2. Downloads come only from a server that the test starts."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.metrics.fid import FeatureExtractor
from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.perception import inception
from stylegan_fast.perception.dinov2 import Dinov2
from stylegan_fast.perception.inception import INCEPTION_VARIABLE, Inception
from tests.checkpoints.test_sources import PAGES, server  # noqa: F401 (a fixture)
from tests.metrics.features import REAL, cache, random_inception, tiny_dinov2  # noqa: F401 (a fixture)
from tests.models.test_graphs import StandInRecorder
from tests.support import KERNEL_DEVICE, relative_error, tiny_generator

sides = st.sampled_from([1, 16, 64, 299, 300, 1024])


@pytest.fixture(scope="module")
def network():
    with pytest.warns(UserWarning, match="will not match published"):
        return Inception(random_inception()[1])


def test_inception_gives_torch_fidelitys_features_replayed_and_under_autocast(network, monkeypatch):
    if KERNEL_DEVICE == "cpu":
        monkeypatch.setattr(GraphCache, "recorder_type", StandInRecorder)
    pixels, extract = torch.from_numpy(REAL[:3]), FeatureExtractor(network, torch.device(KERNEL_DEVICE))
    (truth,) = random_inception()[0](pixels.permute(0, 3, 1, 2))
    with torch.autocast(KERNEL_DEVICE):
        features = torch.cat([extract(image[None].to(KERNEL_DEVICE)) for image in pixels])
    assert relative_error(features, truth) < 1e-5
    assert relative_error(truth[:1], truth[1:2]) > 1e-2
    assert len(extract.graphs) == 1


@settings(max_examples=10)
@given(sides, sides, st.sampled_from([1, 3]))
def test_inception_resizes_as_tensorflow_did(network, height, width, channels):
    from torch_fidelity.interpolate_compat_tensorflow import interpolate_bilinear_2d_like_tensorflow1x as resize

    pixels = torch.randint(256, (1, height, width, channels), dtype=torch.uint8)
    truth = resize(pixels.permute(0, 3, 1, 2).float(), (299, 299), align_corners=False).expand(-1, 3, -1, -1)
    torch.testing.assert_close(network.prepare(pixels), truth / 128 - 1, atol=1e-6, rtol=0)


def test_inception_is_downloaded_once_and_only_with_its_checksum(server, cache, monkeypatch, network):  # noqa: F811
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3

    assert inception.URL == URL_INCEPTION_V3
    assert inception.SHA256[:8] in inception.FILE
    monkeypatch.delenv(INCEPTION_VARIABLE, raising=False)
    monkeypatch.setitem(PAGES, "/weights", Path(random_inception()[1]).read_bytes())
    monkeypatch.setattr(inception, "URL", f"{server.url}/weights")
    with pytest.raises(sf.CheckpointError, match=r"SHA-256.*Nothing was cached.*put it at"):
        Inception()
    monkeypatch.setattr(inception, "SHA256", hashlib.sha256(PAGES["/weights"]).hexdigest())
    assert Inception().identity == network.identity
    (cache / inception.FILE).write_bytes(b"other weights")
    with pytest.raises(sf.CheckpointError, match="damaged or another file"):
        Inception()
    assert len(server.requests) == 2


def test_other_files_are_not_taken_for_inception(tmp_path, monkeypatch):
    torch.save(random_inception()[0].state_dict() | {"fc.weight": torch.zeros(1000, 2048)}, tmp_path / "imagenet.pth")
    with pytest.raises(sf.CheckpointError, match=r"imagenet\.pth.*not torchvision's"):
        Inception(tmp_path / "imagenet.pth")
    monkeypatch.setenv(INCEPTION_VARIABLE, "missing.pth")
    with pytest.raises(sf.CheckpointError, match=f"{INCEPTION_VARIABLE} is 'missing.pth'"):
        sf.evaluate(tiny_generator(), "fid50k", data=REAL)


@settings(max_examples=10)
@given(sides)
def test_dinov2_resizes_as_pillow_does(side):
    model, pixels = Dinov2(tiny_dinov2(), 224), np.random.RandomState(0).randint(0, 256, (side, side, 3), np.uint8)
    truth = np.asarray(Image.fromarray(pixels).resize((224, 224), Image.Resampling.BICUBIC)) / 255
    levels = model.prepare(torch.from_numpy(pixels)[None])[0].permute(1, 2, 0).numpy() * [0.229, 0.224, 0.225]
    errors = 255 * abs(levels + [0.485, 0.456, 0.406] - truth)  # noqa: RUF005
    assert errors.max() < 0.01


def test_dinov2_is_never_given_the_tall_images_that_pillows_releases_resize_differently():
    class Tall(torch.nn.Module):
        z_dim = 48 * 4 * 3

        def forward(self, z):
            return z.view(-1, 3, 48, 4).tanh()

    with pytest.raises(sf.InputError, match=r"images are \[3, 48, 4\]; real ones can only match"):
        sf.evaluate(Tall(), "fd_dinov2", data=REAL, dinov2=tiny_dinov2(), samples=4, input_size=28)


def test_dinov2_loads_quietly(capfd):
    folder = tiny_dinov2()
    capfd.readouterr()
    Dinov2(folder, 28)
    assert capfd.readouterr() == ("", "")


def test_other_models_are_not_taken_for_dinov2(tmp_path):
    folder = shutil.copytree(tiny_dinov2(), tmp_path / "model")
    with pytest.raises(sf.InputError, match="multiple of 14"):
        Dinov2(folder, 100)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["layernorm.bias"]
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(sf.CheckpointError, match=r"lack layernorm\.bias"):
        Dinov2(folder, 28)
    (folder / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(sf.CheckpointError, match="vit"):
        Dinov2(folder, 28)
    with pytest.raises(sf.CheckpointError, match=r"config\.json"):
        Dinov2(tmp_path / "missing", 28)
