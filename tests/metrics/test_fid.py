import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import stylegan_fast as sf
from stylegan_fast.data import ImageSet, open_images
from stylegan_fast.metrics import Evaluator, Result, frechet_distance, statistics
from stylegan_fast.metrics.fid import FeatureExtractor
from stylegan_fast.metrics.pairs import seeded_pairs
from stylegan_fast.metrics.statistics import Statistics, cached
from stylegan_fast.perception.dinov2 import Dinov2
from tests.metrics.features import REAL, cache, tiny_dinov2  # noqa: F401 (a fixture)
from tests.support import ROOT, tiny_generator

G = tiny_generator()
SETTINGS = {"kind": "test", "image_shape": [3, 4, 4]}


def distance(model=G, **options):
    return sf.evaluate(model, "fd_dinov2", **{"samples": 30, "dinov2": tiny_dinov2(), "input_size": 28} | options)


def expected(generated, real):
    extract = FeatureExtractor(Dinov2(tiny_dinov2(), 28), torch.device("cpu"))
    return frechet_distance(*(extract(torch.as_tensor(images)) for images in (generated, real)))


def images_of(model, c=None):
    (drawn,) = seeded_pairs(0, range(30), 8, model.c_dim)
    return model(drawn.start, c, noise_seeds=drawn.noise_seeds, uint8=True)


@pytest.fixture
def reads(monkeypatch):
    """The size of each pass over real images."""
    sizes, batches = [], ImageSet.batches
    monkeypatch.setattr(ImageSet, "batches", lambda *a, **k: sizes.append(k.get("size")) or batches(*a, **k))
    return sizes


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_it_is_the_distance_between_the_features_at_any_batch_size(batch_size):
    with torch.autocast("cpu"):
        result = distance(data=REAL, batch_size=batch_size)
    assert result.value == pytest.approx(expected(images_of(G), REAL), rel=1e-4)
    assert result.value == result.details["mean_term"] + result.details["cov_term"]
    assert Result(**json.loads(json.dumps(result.to_dict()))) == result
    assert {"model": "dinov2-0", "input_size": 28, "image_size": [16, 16]}.items() <= result.settings.items()


def test_two_sets_of_images():
    other = REAL[:25] // 2
    result = distance(open_images(other), data=REAL)
    assert (result.value, result.settings["samples"]) == (pytest.approx(expected(other, REAL), rel=1e-4), 25)
    assert distance(open_images(REAL), data=REAL, samples=50).value < 1e-8


def test_which_real_images_count(tmp_path):
    mirrored = REAL.copy()
    mirrored[1::2] = REAL[1::2, :, ::-1]
    assert distance(data=REAL, mirror=True, batch_size=7).value == pytest.approx(expected(images_of(G), mirrored), 1e-4)
    some = REAL[np.random.RandomState(0).permutation(40)[:20]]
    assert distance(data=REAL, real_samples=20).value == pytest.approx(expected(images_of(G), some), 1e-4)
    model = tiny_generator(c_dim=2)
    np.savez(tmp_path / "real.npz", images=REAL, labels=[0, 1] * 20)
    truth = expected(images_of(model, torch.eye(2)[[1] * 30]), REAL[1::2])
    assert distance(model, data=tmp_path / "real.npz", labels=1).value == pytest.approx(truth, 1e-4)


def test_real_images_are_read_once_for_each_size(reads):
    evaluator = Evaluator("fd_dinov2", REAL, samples=30, dinov2=tiny_dinov2(), input_size=28, device="cpu")
    grey = tiny_generator(widths=(8, 8), img_channels=1)
    values = [next(evaluator.measure(model)).value for model in (G, grey, G, grey)]
    assert (reads, values[:2]) == ([16, 8], values[2:])
    assert values[1] == pytest.approx(
        expected(images_of(grey), next(open_images(REAL).batches(40, 8, channels=1))), 1e-4
    )


def test_the_cache_goes_by_content_and_settings_and_mends_itself(reads, cache):  # noqa: F811
    first = distance(data=REAL)
    assert distance(data=REAL.copy()) == first
    assert distance(data=REAL, seed=1, samples=20) != first
    assert len(reads) == 1
    (file,) = cache.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-8] + b"damaged!")
    assert distance(data=REAL) == first
    changed = REAL.copy()
    changed[5, 5, 5] += 1
    for change in ({"data": changed}, {"input_size": 42}, {"dinov2": tiny_dinov2(1)}, {"feature_precision": "float16"}):
        assert distance(**{"data": REAL} | change).value != first.value
    assert len(reads) == 6


def test_of_two_cold_starts_one_computes():
    computed, both = [], threading.Barrier(2)

    def start(_):
        both.wait()
        return cached(SETTINGS, lambda: computed.append(threading.Event().wait(0.2)) or {"a": np.arange(3)})

    with ThreadPoolExecutor(2) as pool:
        assert [found.arrays["a"].tolist() for found in pool.map(start, "ab")] == [[0, 1, 2]] * 2
    assert len(computed) == 1


def test_a_cache_that_cannot_be_written_loses_nothing(cache):  # noqa: F811
    cache.touch()
    with pytest.warns(UserWarning, match="cannot be cached"):
        assert cached(SETTINGS, lambda: {"a": np.ones(1)}).arrays == {"a": 1}


def test_saved_statistics_stand_for_the_images_and_others_are_refused(tmp_path):
    evaluator = Evaluator("fd_dinov2", REAL, samples=30, dinov2=tiny_dinov2(), input_size=28, device="cpu")
    (result,), (file,) = list(evaluator.measure(G)), evaluator.save_statistics(tmp_path / "saved")
    assert distance(statistics=file) == distance(statistics=file.parent, data=REAL) == result
    stored = Statistics.load(file)
    stored._replace(settings=stored.settings | {"resize": "bilinear"}).save(tmp_path / "bilinear")
    np.savez(tmp_path / "theirs.npz", mu=np.zeros(8), sigma=np.eye(8))
    for message, options in {
        "input_size 28, not 42": {"input_size": 42},
        "made with weights": {"dinov2": tiny_dinov2(1)},
        r"image_shape \[3, 16, 16\], not \[3, 8, 8\]": {"model": tiny_generator(widths=(8, 8))},
        "resize 'bilinear', not 'pillow bicubic'": {"statistics": tmp_path / "bilinear"},
        "of other real images": {"data": REAL[1:]},
        "no inception statistics": {"features": "inception"},
        "Other tools' files": {"statistics": tmp_path / "theirs.npz"},
        "no such file": {"statistics": tmp_path / "missing"},
    }.items():
        with pytest.raises(sf.InputError, match=message):
            distance(**{"statistics": file} | options)


def test_the_first_format_opens_and_a_newer_one_is_refused(monkeypatch):
    path = ROOT / "tests/data/statistics-v1.safetensors"
    stored = Statistics.load(path)
    assert (stored.settings["kind"], stored.arrays["count"], stored.arrays["covariance"].shape) == (
        "dinov2",
        40,
        (8, 8),
    )
    assert stored.settings.keys() | {"config"} == set(distance_settings())
    monkeypatch.setattr(statistics, "VERSION", 0)
    with pytest.raises(sf.InputError, match=r"format version 1.*upgrade"):
        Statistics.load(path)


def distance_settings():
    evaluator = Evaluator("fd_dinov2", REAL, samples=30, dinov2=tiny_dinov2(), input_size=28, device="cpu")
    list(evaluator.measure(G))
    return next(iter(evaluator.bench.statistics.values())).settings


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu():
    model = tiny_generator().cuda()
    model.precision = "float32"
    found = distance(model, data=REAL, samples=200, batch_size=16)
    assert found.value == pytest.approx(distance(data=REAL, samples=200).value, rel=1e-3)


def test_the_cache_follows_a_model_s_config_and_a_saved_file_outlasts_its_spelling(tmp_path, reads):
    config = Path(shutil.copytree(tiny_dinov2(), folder := tmp_path / "model"), "config.json")
    evaluator = Evaluator("fd_dinov2", REAL, samples=30, dinov2=folder, input_size=28, device="cpu")
    (result,), (file,) = list(evaluator.measure(G)), evaluator.save_statistics(tmp_path / "saved")
    config.write_text(json.dumps(settings := json.loads(config.read_text())))
    assert distance(statistics=file, dinov2=folder).value == result.value
    del (earlier := Statistics.load(file)).settings["config"]
    earlier.save(tmp_path / "earlier")
    assert distance(statistics=tmp_path / "earlier", dinov2=folder).value == result.value
    config.write_text(json.dumps(settings | {"num_attention_heads": 1}))
    distance(data=REAL, dinov2=folder)
    assert len(reads) == 2
