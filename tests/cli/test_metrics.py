import json

import numpy as np
import pytest
import torch
from PIL import Image

import stylegan_fast as sf
from stylegan_fast import progress
from stylegan_fast.cli.metric_options import NAMES
from stylegan_fast.perception.vgg_weights import VGG_VARIABLE
from tests.cli.test_image_commands import G, run  # noqa: F401 (a fixture)
from tests.metrics.features import REAL, cache, random_inception, tiny_dinov2  # noqa: F401 (a fixture)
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


@pytest.mark.filterwarnings("ignore:.*(published figures|cannot span)")
def test_two_image_sets_get_torch_fidelitys_fid(metrics, tmp_path):
    from torch_fidelity.metric_fid import fid_features_to_statistics

    network, path = random_inception()
    np.save(tmp_path / "real.npy", REAL[:2]), np.save(tmp_path / "fake.npy", REAL[2:4] // 2)
    report = json.loads(metrics(f"--generated fake.npy --data real.npy --inception {path} --json"))
    a, b = (
        fid_features_to_statistics(network(torch.tensor(np.load(f)).permute(0, 3, 1, 2))[0])
        for f in ("real.npy", "fake.npy")
    )
    shared = (a["sigma"] * b["sigma"]).sum() ** 0.5  # the trace of the root, since two images give rank 1
    truth = ((a["mu"] - b["mu"]) ** 2).sum() + np.trace(a["sigma"] + b["sigma"]) - 2 * shared
    assert report["results"]["fid50k"]["value"] == pytest.approx(truth, rel=1e-4)
    assert report["generated"] == ["fake.npy"]


@pytest.mark.filterwarnings("ignore:.*cannot span")
def test_unreadable_images_are_skipped_on_request_and_counted(metrics, tmp_path):
    for name, images, junk in (("real", REAL[:3], "a"), ("fake", REAL[3:6], "ab")):
        np.save(tmp_path / f"{name}.npy", images)
        (tmp_path / name).mkdir()
        for number, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / name / f"{number}.png")
        for stem in junk:
            (tmp_path / name / f"{stem}.png").write_bytes(b"junk")
    line = f"--metrics fd_dinov2 --dinov2 {tiny_dinov2()} --input-size 28 --json"
    assert "a.png" in metrics(f"{line} --data real --generated fake.npy")
    skipping, clean = (
        json.loads(metrics(f"{line} --skip-unreadable --data real{end} --generated fake{end}"))["results"]["fd_dinov2"]
        for end in ("", ".npy")
    )
    assert skipping["value"] == pytest.approx(clean["value"])
    counts = {name: skipping["settings"][name] for name in skipping["settings"].keys() - clean["settings"].keys()}
    assert counts == {"real_skipped": 1, "generated_skipped": 2}


def test_saved_statistics_replace_the_data_and_a_failure_loses_nothing(metrics, tmp_path, capsys):
    np.save(tmp_path / "real.npy", REAL)
    line = f"--network tiny.safetensors --samples 20 --dinov2 {tiny_dinov2()} --input-size 28 --labels uniform"
    line += " --json --metrics fd_dinov2"
    assert "ppl_wend: the generator's images" in metrics(f"{line},ppl_wend --data real.npy --save-statistics kept")
    first, second = json.loads(capsys.readouterr().out), json.loads(metrics(f"{line} --statistics kept"))
    assert list(first["errors"]) == ["ppl_wend"]
    assert first["results"]["fd_dinov2"] | {"seconds": 0} == second["results"]["fd_dinov2"] | {"seconds": 0}


@pytest.mark.filterwarnings("ignore:stylegan-fast")
def test_every_metric_is_in_the_help_and_separability_runs(metrics):
    pytest.importorskip("sklearn")
    assert all(name.removesuffix("_ada") in NAMES for name in sf.metrics.METRICS)
    report = json.loads(
        metrics("--network tiny.safetensors --metrics ls_z,ls_w --classifiers pixels --samples 40 --json")
    )
    assert report["results"]["ls_w"]["value"] == sf.evaluate(G, "ls_w", classifiers="pixels", samples=40).value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--network missing.pkl --metrics ppl_wend,ppl_wned", "'ppl_wned' is not a metric; choose one of"),
        ("--network missing.pkl --metrics ,", "'' is not a metric"),
        ("--network missing.pkl --samples 0", "samples is 0"),
        ("--network missing.pkl --histogram a.jpg", "a.jpg should end in .png"),
        ("--network missing.pkl --data nowhere", "nowhere"),
        ("--network missing.pkl --generated a", "not both"),
        ("--class 1 --labels zero", "not both"),
        ("--generated a", "ppl_wend needs a network"),
        ("--metrics fid50k --histogram a.png", "draws path lengths"),
        ("--metrics ppl_wend,fid50k", "pass --data"),
        ("--network tiny.safetensors", "8 x 8 after the face crop"),
    ],
)
def test_mistakes_get_one_message_before_any_work(metrics, line, message):
    assert message in metrics(line)
