"""Paths, names and URLs. Downloads come only from a server that the test starts."""

import http.server
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stylegan_fast import CheckpointError, save_generator
from stylegan_fast.checkpoints import containers, describe, download, sources
from tests.checkpoints.support import golden_file, load, refusal

MODEL = golden_file("nvlabs-dense-input").read_bytes()
PAGES = {"/model.pkl": MODEL, "/half.pkl": MODEL[:5000], "/quota": b"<!DOCTYPE html><p>Too many users", "/empty": b""}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        page = self.path.partition("?")[0]
        body = MODEL if page == "/dropped" else PAGES.get(page)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:5000] if page == "/dropped" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def serve_ffhq_from(url):
    sources.OFFICIAL["ffhq"] = sources.OFFICIAL["ffhq"]._replace(url=url)  # the cache fixture restores it


def test_an_official_model_is_fetched_once_and_shows_its_licence(server, cache, capsys, tmp_path):
    serve_ffhq_from(server.url + "/model.pkl")
    assert load("ffhq").img_resolution == 16
    shown = capsys.readouterr()
    assert "CC BY-NC 4.0" in shown.err
    assert "92.6/92.6 kB" in shown.err
    assert shown.out == ""
    save_generator(load("FFHQ"), tmp_path / "copy")
    assert "CC BY-NC 4.0" in describe(tmp_path / "copy")["credit"]
    assert server.requests == ["/model.pkl"]
    assert [file.name for file in cache.iterdir()] == ["karras2019stylegan-ffhq-1024x1024.pkl"]


def test_each_url_has_its_own_place_in_the_cache(server, cache):
    for query in ("?v=1", "?v=2", "?v=1"):
        assert load(f"{server.url}/model.pkl{query}").img_resolution == 16
    assert len(server.requests) == len(list(cache.iterdir())) == 2


def test_two_cold_starts_share_a_cache(server, cache):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(sources.locate, [server.url + "/model.pkl"] * 2)
    assert first == second
    assert [file.read_bytes() for file in cache.iterdir()] == [MODEL]


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ("quota", "an HTML page"),
        ("half.pkl", "truncated"),
        ("empty", "empty"),
        ("gone", "404"),
        ("dropped", "broke off"),
    ],
)
def test_a_bad_download_is_named_and_never_cached(server, cache, page, cause):
    with pytest.raises(CheckpointError, match=cause):
        load(f"{server.url}/{page}")
    assert list(cache.iterdir()) == []


def test_a_download_over_the_limit_stops(server, cache, monkeypatch):
    monkeypatch.setattr(containers, "MAX_FILE_BYTES", 1000)
    with pytest.raises(CheckpointError, match="the limit for a checkpoint"):
        load(server.url + "/model.pkl")
    assert list(cache.iterdir()) == []


def test_offline_the_message_says_where_to_put_the_file(cache):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        serve_ffhq_from(f"http://127.0.0.1:{deaf.getsockname()[1]}/model.pkl")
        with pytest.raises(CheckpointError) as caught:
            load("ffhq")
    place = cache / "karras2019stylegan-ffhq-1024x1024.pkl"
    assert f"put it at {place}" in str(caught.value)
    place.write_bytes(MODEL)
    assert load("ffhq").img_resolution == 16
    place.rename(cache / "stylegan-ffhq-1024x1024.pkl")
    assert load("ffhq").img_resolution == 16


def test_secrets_in_a_url_are_not_shown(server, capsys):
    with pytest.raises(CheckpointError, match="404") as caught:
        load(server.url.replace("//", "//me:hunter2@") + "/gone?token=hunter2")
    assert "hunter2" not in str(caught.value) + capsys.readouterr().err


@pytest.mark.parametrize("link", ["file/d/A_b-1/view?usp=sharing", "u/0/uc?id=A_b-1", "uc?export=download&id=A_b-1"])
def test_drive_links_ask_for_the_file_itself(monkeypatch, link):
    monkeypatch.setattr(sources, "download", lambda url, *_: url)
    assert sources.locate(f"https://drive.google.com/{link}")[0] == sources.drive_url("A_b-1")


def test_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "model.pkl").write_bytes(MODEL)
    save_generator(load("~/model.pkl"), "~/new/model.safetensors")
    assert load(tmp_path / "new/model.safetensors").img_resolution == 16


def test_a_folder_does_not_hide_a_name_but_a_file_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    (tmp_path / "cats").write_bytes(MODEL)
    assert (load("demo").img_resolution, load("cats").img_resolution) == (64, 16)


def test_a_folder_is_named(tmp_path):
    assert "is a folder" in refusal(tmp_path)


@pytest.mark.parametrize("source", ["fhq", "", "~nobody-at-all/x.pkl", "x" * 5000, "a\0b"], ids=range(5))
def test_an_unknown_name_lists_the_known_ones(source):
    with pytest.raises(CheckpointError, match=r"no such file.*demo, ffhq, celebahq"):
        load(source)


def test_a_broken_link_names_its_target(tmp_path):
    (link := tmp_path / "latest.pkl").symlink_to("deleted.pkl")
    with pytest.raises(CheckpointError, match=r"latest\.pkl: it is a broken link to deleted\.pkl$"):
        load(link)


def test_a_drive_link_is_shown_by_its_id_alone():
    link = "https://drive.google.com/uc?export=download&id=1a-B_c&access_token=SECRET"
    assert download.without_secrets(link) == "https://drive.google.com/uc?id=1a-B_c"
