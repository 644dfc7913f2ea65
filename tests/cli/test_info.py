import json

import pytest
from typer.testing import CliRunner

from stylegan_fast import InputError, save_generator
from stylegan_fast.cli import app
from tests.support import GOLDEN, tiny_generator


def info(*arguments):
    result = CliRunner().invoke(app, ["info", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_json_describes_the_averaged_network():
    found = json.loads(info(GOLDEN / "nvlabs-conditional/network.pkl", "--json"))
    wanted = {"part": "Gs", "resolution": 32, "channels": 1, "z_dim": 16, "c_dim": 5, "w_dim": 20, "num_ws": 8}
    assert {key: found[key] for key in wanted} == wanted
    assert found["config"]["widths"] == [12, 12, 12, 8]


def test_text_says_what_the_file_lacks():
    text = info("--network", GOLDEN / "rosinality/train_step-6.model", "--resolution", 16)
    for words in ("rosinality StyleGAN", "g_running", "16 px", "not stored; drawn", "not stored; estimated"):
        assert words in text


def test_the_default_is_the_demo_with_its_credit():
    assert "voteview.com" in info()


def test_text_from_the_file_stays_text(tmp_path):
    G = tiny_generator()
    G.credit = "[bold]me\x1b[2J"
    save_generator(G, tmp_path / "model")
    assert "[bold]me [2J" in info(tmp_path / "model")


def test_a_bad_file_is_named(tmp_path):
    (tmp_path / "model.pkl").write_text("<html>")
    with pytest.raises(InputError, match=r"model\.pkl: .* an HTML page"):
        info(tmp_path / "model.pkl")


def test_two_sources_are_refused():
    with pytest.raises(InputError, match="once"):
        info("demo", "--network", "demo")
