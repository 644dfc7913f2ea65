"""A model's URL may hold a password or a signed query. Downloads come only from a server that the test starts."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast.checkpoints.download import CACHE_VARIABLE
from stylegan_fast.checkpoints.sources import DEMO
from stylegan_fast.urls import without_secrets
from tests.checkpoints.test_sources import PAGES, server  # noqa: F401 (a fixture)
from tests.cli.test_image_commands import run  # noqa: F401 (a fixture)
from tests.perception.tiny_segmenters import save_model

SECRET = "hunter2"
COMMON = "--data real.npy --segmenter model --samples 3 --device cpu --json"


@pytest.fixture
def command(request, tmp_path, monkeypatch):
    """Runs a line in which URL stands for the model's. Nothing that it prints or writes may hold the secret."""
    execute, address = request.getfixturevalue("run"), request.getfixturevalue("server").url
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    for page in ("/", "/model.pkl"):
        monkeypatch.setitem(PAGES, page, DEMO.read_bytes())  # it comes with an encoder
    save_model(tmp_path / "model")
    np.save("real.npy", next(sf.sample(sf.load_generator("demo", "cpu"), range(3))))
    host = address.replace("//", f"//me:{SECRET}@")

    def checked(line):
        printed = execute(line.replace("URL", f"HOST/model.pkl?key={SECRET}").replace("HOST", host))
        assert SECRET not in printed
        for path in tmp_path.rglob("*"):
            assert SECRET not in path.name
            assert path.is_dir() or SECRET.encode() not in path.read_bytes()
        return printed.replace(address, "HOST")

    return checked


@pytest.mark.parametrize(
    "line", ["metrics --metrics fsd", "missing --only 0 --examples 1 --steps 1 --perceptual-weight 0"]
)
def test_results_name_the_model_without_them(command, line):
    assert json.loads(command(f"{line} --network URL {COMMON}"))["network"] == "HOST/model.pkl"


def test_models_that_differ_only_in_them_stay_apart(command):
    models = json.loads(command(f"segstats --network URL --network URL2 --outdir out {COMMON}"))["models"]
    assert [model["generated"] for model in models] == ["HOST/model.pkl", "HOST/model.pkl (2)"]


def test_messages_and_the_cache_leave_them_out(command):
    assert "given 'HOST/model.pkl' and 'demo'" in command("sample --network URL --network demo")
    assert "is a URL; download the images first" in command("metrics --metrics fsd --data URL")
    assert json.loads(command("info HOST?id=3 --json"))["resolution"] == 64


@given(st.text("/?#@:+=1", max_size=4), st.sampled_from(["a.test", "10.0.0.1:80", "[::1]"]), st.booleans())
def test_a_password_is_left_out_whatever_it_holds(middle, host, signed):
    url = f"https://me:{SECRET}{middle}{SECRET}@{host}/v@2/model.pkl" + signed * f"?for=a@b.test&key={SECRET}"
    assert without_secrets(url) == f"https://{host}/v@2/model.pkl"


@pytest.mark.parametrize("login", [f"me:{SECRET}", f"me:{SECRET}/{SECRET}", f"me:{SECRET}@#{SECRET}", SECRET])
def test_a_host_may_be_one_word(login):
    assert without_secrets(f"http://{login}@store:80/model.pkl") == "http://store:80/model.pkl"


@pytest.mark.parametrize("place", ["store/v@2/a", "store:80/v@2/a", "a.test:80/v@b.pkl", "[::1]:80/a@b", "a.test"])
def test_a_url_with_no_login_stays_whole(place):
    url = f"https://{place}"
    assert without_secrets(url) == without_secrets(f"{url}?at=1:2&for=a@b&key={SECRET}") == url
