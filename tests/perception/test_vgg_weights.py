"""Where the weights come from. The hub is a server on this machine."""

import hashlib
import http.server
import threading

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

import stylegan_fast as sf
from stylegan_fast.fingerprints import fingerprint
from stylegan_fast.perception import vgg_weights
from stylegan_fast.perception.vgg_weights import VGG_VARIABLE, load_linear, load_vgg
from tests.perception.support import random_vgg, random_vgg_file

URL = f"/{vgg_weights.REPOSITORY}/resolve/{vgg_weights.REVISION}/{vgg_weights.FILE}"


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        self.send_response(self.server.status if self.path == URL else 404)
        self.send_header("X-Repo-Commit", vgg_weights.REVISION)
        self.send_header("ETag", hashlib.sha256(URL.encode()).hexdigest())
        self.send_header("Content-Length", random_vgg_file().stat().st_size if self.path == URL else 0)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if self.path == URL:
            self.wfile.write(random_vgg_file().read_bytes())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Empty caches, and no address that a test could reach by mistake."""
    monkeypatch.delenv(VGG_VARIABLE, raising=False)
    monkeypatch.setenv("STYLEGAN_FAST_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.status, address = [], 200, f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def state():
    return random_vgg()


@pytest.fixture
def standard(state, monkeypatch):
    """Takes the random weights for ImageNet's."""
    monkeypatch.setattr(vgg_weights, "FINGERPRINT", fingerprint(list(state.values())))


def same(tensors, state):
    return all(torch.equal(*pair) for pair in zip(tensors, state.values(), strict=True))


@pytest.mark.usefixtures("standard")
def test_the_download_happens_once_and_sends_no_token(hub, state, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    assert same(load_vgg(), state)
    assert {token for _, _, token in hub.requests} == {None}
    hub.requests.clear()
    assert same(load_vgg(), state)
    assert hub.requests == []


def test_other_weights_never_pass_silently(monkeypatch):
    with pytest.raises(sf.CheckpointError, match="not the weights of timm/vgg16"):
        load_vgg()
    monkeypatch.setenv(VGG_VARIABLE, str(random_vgg_file()))
    with pytest.warns(UserWarning, match="will not match published LPIPS"):
        load_vgg()


@pytest.mark.usefixtures("standard")
def test_with_no_hub_the_error_says_where_to_put_the_file(hub, state, tmp_path):
    hub.status, place = 503, tmp_path / "vgg16.safetensors"
    with pytest.raises(sf.CheckpointError, match=VGG_VARIABLE) as error:
        sf.LPIPS()
    assert f"put it at {place}" in str(error.value)
    assert [path for _, path, _ in hub.requests].count(URL) == 1
    place.symlink_to(random_vgg_file())
    assert same(load_vgg(), state)


@pytest.mark.usefixtures("standard")
@pytest.mark.filterwarnings("error")
def test_torchvisions_file(state, tmp_path, hub):
    path = tmp_path / "vgg16 é.pth"
    torch.save(state | {"classifier.0.bias": torch.zeros(4096)}, path, _use_new_zipfile_serialization=False)
    model = sf.LPIPS(lpips=False, vgg_path=path)
    assert torch.equal(model.kernels[-1], state["features.28.weight"])
    assert all((weights == 1).all() for weights in model.channel_weights)
    assert hub.requests == []


@pytest.mark.parametrize("layer", [0, 1])
def test_linear_layers_as_the_lpips_package_saves_them(tmp_path, layer):
    stored = {f"lin{n}.model.{layer}.weight": 2 * w.view(1, -1, 1, 1) for n, w in enumerate(load_linear())}
    torch.save(stored, tmp_path / "vgg.pth")
    assert same([weights.view(1, -1, 1, 1) for weights in load_linear(tmp_path / "vgg.pth")], stored)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "vgg_path is .* not a file"),
        (b"<html>", "HTML page"),
        (safetensors.torch.save({"features.0.weight": torch.zeros(64, 3, 11, 11)}), "features.0.weight of shape"),
        (safetensors.torch.save({"features.0.weight": torch.zeros(64, 3, 3, 3)}), "features.0.bias of shape"),
        (safetensors.torch.save({"features.0.weight": torch.zeros(64, 3, 3, 3) / 0}), "finite"),
    ],
    ids=["absent", "page", "AlexNet", "partial", "NaN"],
)
def test_bad_files(tmp_path, content, message):
    if content is not None:
        (tmp_path / "weights").write_bytes(content)
    with pytest.raises(sf.CheckpointError, match=message) as error:
        load_vgg(tmp_path / "weights")
    assert str(tmp_path / "weights") in str(error.value)
