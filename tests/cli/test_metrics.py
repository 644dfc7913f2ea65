import json

import pytest
from PIL import Image

import stylegan_fast as sf
from stylegan_fast import progress
from stylegan_fast.perception.vgg_weights import VGG_VARIABLE
from tests.cli.test_image_commands import G, run  # noqa: F401 (a fixture)
from tests.perception.support import random_lpips, random_vgg_file

pytestmark = pytest.mark.filterwarnings("ignore:.*not torchvision's ImageNet VGG16")


@pytest.fixture
def metrics(request, monkeypatch):
    monkeypatch.setenv(VGG_VARIABLE, str(random_vgg_file()))
    return lambda line: request.getfixturevalue("run")(f"metrics --device cpu {line}")


def test_the_options_reach_the_metric(metrics, monkeypatch):
    monkeypatch.setenv(VGG_VARIABLE, "missing.pth")
    line = "--network tiny.safetensors --metrics ppl2_wend --samples 3 --seed 4 --class 1 --noise-mode const --json"
    report = json.loads(metrics(f"{line} --vgg {random_vgg_file()}"))
    result = sf.evaluate(G, "ppl2_wend", samples=3, seed=4, labels=1, noise_mode="const", lpips=random_lpips())
    assert sf.metrics.Result(**report.pop("results")["ppl2_wend"]) == result
    assert report == {"network": "tiny.safetensors", "device": "cpu", "ranks": 1}


def test_several_metrics_and_a_histogram(metrics, tmp_path):
    line = "--metrics 'ppl_wend, PPL_ZFULL,' --metrics ppl_wend --samples 2 --histogram plots/ppl.png"
    assert [row.split()[0] for row in metrics(line).splitlines()] == ["ppl_wend", "ppl_zfull"]
    with Image.open(tmp_path / "plots/ppl.png") as image:
        assert (0x48, 0x78, 0xA8) in {colour for _, colour in image.getcolors(2**24)}  # the bars
    assert "plots/ppl.png already exists" in metrics(line)


def test_progress_is_shown_from_the_start(metrics, monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "LOG_INTERVAL", 0)
    monkeypatch.setattr(progress, "print", lambda line, **_: lines.append(line), raising=False)
    metrics("--samples 2 --batch-size 1")
    assert lines == [f"ppl_wend: {done} of 2" for done in range(3)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--network missing.pkl --metrics ppl_wend,ppl_wned", "'ppl_wned' is not a metric; choose one of"),
        ("--network missing.pkl --metrics ,", "'' is not a metric"),
        ("--network missing.pkl --samples 0", "samples is 0"),
        ("--network missing.pkl --histogram a.jpg", "a.jpg should end in .png"),
        ("--network tiny.safetensors", "8 x 8 after the face crop"),
    ],
)
def test_mistakes_get_one_message_before_any_work(metrics, line, message):
    assert message in metrics(line)
