import json

import numpy as np
import pytest
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.checkpoints.download import CACHE_VARIABLE
from stylegan_fast.inversion import draw_missing, find_missing
from stylegan_fast.inversion.encoder import DEMO_ENCODER
from stylegan_fast.inversion.missing import _richest
from stylegan_fast.metrics import Segmenter
from stylegan_fast.perception.classes import find_class
from tests.cli.test_image_commands import run  # noqa: F401 (a fixture)
from tests.perception.tiny_segmenters import COLOUR_CLASSES, by_colour, save_model

RULE = Segmenter(by_colour, COLOUR_CLASSES, size=64, device="cpu")
QUICK = {"samples": 48, "examples": 2, "steps": 10, "perceptual_weight": 0, "encoder": DEMO_ENCODER}


@pytest.fixture(scope="module")
def G():
    return sf.load_generator("demo", "cpu")


@pytest.fixture(scope="module")
def portraits(G):
    return np.concatenate(list(sf.sample(G, range(60))))


def test_a_planted_object_is_ranked_first_and_shown_lost(G, portraits):
    real = portraits.copy()
    for number in range(0, 60, 2):
        real[number, 4:16, 2 : 10 + number // 4] = 0, 200, 0
    found = find_missing(G, real, RULE, **QUICK)
    assert [change.name for change in found.comparison.dropped] == ["green"]
    planted, *others = found.losses
    assert (planted.name, planted.reconstructed, planted.lost) == ("green", 0, 1)
    assert planted.real > 6  # the widest patches: the mean is 4.4%
    assert {loss.name for loss in others} == {"dark", "light"}
    assert all(loss.lost < 0.2 for loss in others)
    for example in found.examples:
        assert np.array_equal(example.images[0], real[int(example.name.removeprefix("images[")[:-1])])
    assert np.all(np.asarray(draw_missing(found)) == (0, 200, 0), 2).sum() > 500


def test_with_nothing_dropped_nothing_is_inverted(G, portraits):
    found = find_missing(G, portraits, RULE, generated=portraits, **QUICK)
    assert found.to_dict()["examples"] == found.losses == []
    assert "--only" in found.summary()


def test_classes_take_turns_and_never_get_an_image_that_lacks_them():
    areas = np.array([[9, 0], [8, 1], [7, 0], [0, 0]])
    assert list(_richest(areas, [0, 1], 3).items()) == [(0, 0), (2, 0), (1, 1)]


def test_classes_are_found_as_people_type_them():
    names = ["wall", "Car, auto", "screen", "screen, crt", "2"]
    assert [find_class(names, wanted) for wanted in (" WALL", "car", "auto", 1, "screen", "2")] == [0, 1, 1, 1, 2, 4]
    with pytest.raises(sf.InputError, match="classes 0 and 1"):
        find_class(["door", "door"], "door")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"only": "gren"}, "nearest are 'green'"),
        ({"only": "green", "generated": np.zeros((2, 8, 8, 3), np.uint8)}, "none of the 48 real images"),
        ({"examples": 100}, "256 images in all"),
        ({"top": 0}, "top is 0; .* 1 to 16"),
        ({"examples": 1.5}, "examples is 1.5"),
    ],
)
def test_mistakes_are_explained(G, portraits, options, cause):
    with pytest.raises(sf.InputError, match=cause):
        find_missing(G, portraits, RULE, **QUICK | options)


def test_the_command_takes_up_where_segstats_ends(request, portraits, tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    command = request.getfixturevalue("run")
    save_model(tmp_path / "model")
    (tmp_path / "real").mkdir()
    (tmp_path / "real/0.png").write_bytes(b"junk")
    for number, image in enumerate(portraits[:4], 1):
        Image.fromarray(image).save(f"real/{number}.png")
    common = "--real real --network demo --segmenter model --size 32 --samples 4 --outdir out --device cpu --json"
    common += " --skip-unreadable"
    statistics = json.loads(command(f"segstats {common}"))
    largest = statistics["classes"][0]["number"]
    line = f"missing {common} --generated out/1-demo.tally.npz --only {largest} --examples 1"
    line += " --steps 1 --perceptual-weight 0"
    found = json.loads(command(line))
    assert found == json.loads((tmp_path / "out/missing.json").read_text())
    assert found["real_skipped"] == statistics["real_skipped"] == 1
    assert found["statistics"]["fsd"] == statistics["fsd"]
    assert found["losses"][0]["number"] == found["examples"][0]["class"] == largest
    assert Image.open("out/missing.png").height > 4 * 128
    assert "already exists" in command(line)
    assert "images themselves" in command("missing --real out/real.tally.npz --outdir other")


def test_a_class_that_the_generator_s_size_cannot_show_is_named(G, portraits):
    real = portraits.repeat(4, 1).repeat(4, 2)
    real[:, 100] = 60, 180, 60
    found = find_missing(G, real, Segmenter(by_colour, COLOUR_CLASSES, size=256), only="green", **QUICK | {"steps": 1})
    assert "green: not found even in the real images" in found.summary()
