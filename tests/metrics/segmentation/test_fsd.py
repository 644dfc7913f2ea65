import json
from unittest import mock

import numpy as np
import pytest
import torch

import stylegan_fast as sf
from stylegan_fast.checkpoints.download import CACHE_VARIABLE
from stylegan_fast.data import open_images
from stylegan_fast.metrics import Evaluator, Segmenter, compare_segmentations, segmentation_statistics
from stylegan_fast.ranks import Ranks
from tests.perception.tiny_segmenters import COLOUR_CLASSES, by_colour, save_model
from tests.support import tiny_generator

G = tiny_generator()
REAL = np.concatenate(list(sf.sample(tiny_generator(1), range(30))))
RULE = {"segmenter": Segmenter(by_colour, COLOUR_CLASSES, size=24, device="cpu"), "samples": 21}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_metric_is_the_distance_between_the_tallies():
    other = np.concatenate(list(sf.sample(G, range(25))))
    result = sf.evaluate(open_images(other), "fsd", data=REAL, **RULE | {"samples": 99})
    tallies = (segmentation_statistics(RULE["segmenter"](images), 3) for images in (REAL, other))
    assert result.value == pytest.approx(sf.metrics.frechet_distance(*tallies))
    assert result.value > 1
    assert sf.metrics.Result(**json.loads(json.dumps(result.to_dict()))) == result


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_the_batch_size_changes_nothing_and_both_calls_agree(batch_size):
    result = sf.evaluate(G, "fsd", data=REAL, batch_size=batch_size, **RULE)
    assert result.value == pytest.approx(compare_segmentations(REAL, G, **RULE).fsd, rel=1e-3)
    assert (result.details["real_images"], result.details["generated_images"]) == (21, 21)


def test_one_class_is_compared_with_that_class_of_the_real_images(tmp_path):
    np.savez(path := tmp_path / "real.npz", images=REAL, labels=np.arange(30) % 2)
    conditional, options = tiny_generator(c_dim=2), RULE | {"labels": 1}
    expected = sf.evaluate(conditional, "fsd", data=REAL[1::2], **options)
    assert sf.evaluate(conditional, "fsd", data=path, **options).details == expected.details
    assert compare_segmentations(path, conditional, **options).fsd == pytest.approx(expected.value, rel=1e-3)


def test_two_ranks_get_what_one_would(monkeypatch):
    """They run in turn: the second leaves its rows, and the first adds them."""
    left = []

    def exchange(values, group, async_op):
        if values.ndim == 2 and not left:
            left.append(values.clone())
            raise RuntimeError
        if values.ndim == 2:
            values.add_(*left)
        return mock.Mock()

    monkeypatch.setattr(torch.distributed, "all_reduce", exchange)
    with pytest.raises(ConnectionError):
        sf.evaluate(G, "fsd", data=REAL, ranks=Ranks(1, 2), **RULE)
    shared = sf.evaluate(G, "fsd", data=REAL, ranks=Ranks(0, 2), **RULE)
    assert left[0].any(1).sum() == 11
    assert shared.value == pytest.approx(sf.evaluate(G, "fsd", data=REAL, **RULE).value, rel=1e-3)


def test_a_set_against_itself_is_the_sensitivity_test():
    assert compare_segmentations(REAL, REAL, **RULE).fsd > 1e-3
    assert compare_segmentations(REAL, REAL, **RULE | {"samples": 30}).fsd < 1e-9


def test_real_images_are_segmented_once_and_a_function_is_never_cached(cache):
    counts = []
    counting = Segmenter(lambda images: counts.append(len(images)) or by_colour(images), 3, size=16)
    evaluator = Evaluator("fsd", REAL, segmenter=counting, samples=10, real_samples=25)
    results = [next(evaluator.measure(tiny_generator(seed))) for seed in range(3)]
    assert len({result.value for result in results}) == 3
    assert sum(counts[1:]) == 25 + 3 * 10  # after the probe
    assert not list(cache.glob("statistics/*"))


def test_a_models_real_tally_is_cached_and_can_stand_for_the_images(cache, tmp_path):
    options = {"segmenter": Segmenter(save_model(tmp_path / "model"), size=16), "samples": 4}
    first = sf.evaluate(G, "fsd", data=REAL, **options)
    (file,) = cache.glob("statistics/*.safetensors")
    assert sf.evaluate(G, "fsd", statistics=file, **options) == first
    with pytest.raises(sf.InputError, match="was made with"):
        sf.evaluate(G, "fsd", statistics=file, segmenter=Segmenter(tmp_path / "model", size=32), samples=4)


def test_a_class_past_the_last_blames_the_segmenter():
    with pytest.raises(sf.InputError, match=r"segmenter .*value 7"):
        compare_segmentations(REAL, G, lambda images: torch.full_like(images[:, 0], 7), classes=3, size=8)
