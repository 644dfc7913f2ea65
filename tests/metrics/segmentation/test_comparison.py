import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

from stylegan_fast import InputError
from stylegan_fast.metrics import SegmentationTally, frechet_distance, plot_comparisons
from stylegan_fast.metrics.metric import significant
from stylegan_fast.metrics.segmentation import Comparison, compare_tallies
from stylegan_fast.metrics.segmentation.intervals import change_intervals
from tests.metrics.segmentation.support import EXPECTED, golden_tallies

RATES = np.geomspace(1, 0.005, 12)


def scenes(random, count, rates=RATES):
    """Objects of very uneven size, down to one image in 200, before a background."""
    areas = (random.random((count, len(rates))) < rates) * random.exponential(2, (count, len(rates)))
    return np.column_stack([areas, 100 - areas.sum(1)])


@pytest.mark.parametrize("case", EXPECTED)
def test_the_authors_numbers(case):
    expected, tallies = EXPECTED[case], golden_tallies(case)
    found = compare_tallies(*tallies)
    for term in ("fsd", "mean_term", "cov_term"):
        assert getattr(found, term) == pytest.approx(expected[term], abs=1e-4)
    for tally, side in zip(tallies, ("mean_real", "mean_generated"), strict=True):
        np.testing.assert_allclose(tally.areas.mean(0), expected[side], rtol=0, atol=1e-5)
    changes = {change.number: change.change for change in found.classes[:30]}
    assert changes == pytest.approx(
        dict(zip(expected["plot_classes"], expected["plot_relative_delta"], strict=True)), abs=1e-5
    )
    assert [change.real for change in found.classes] == sorted((change.real for change in found.classes), reverse=True)


def test_dropped_classes_are_ranked_and_one_sighting_proves_nothing():
    random = np.random.default_rng(0)
    real = scenes(random, 1000, np.array([0.5, 0.5, 0.5, 0]))
    real[0] = [0, 0, 0, 30, 70]
    found = compare_tallies(real, scenes(random, 1000, np.array([0.25, 0.5, 0, 0])))
    assert [change.number for change in found.dropped] == [2, 0]
    assert found.dropped[1].low < -0.5 < found.dropped[1].high
    assert found.classes[-1].change == -1
    assert found.classes[-1].high > 0


@pytest.mark.parametrize("count", [30, 500])
def test_the_intervals_hold_together(count):
    random, kept, misses = np.random.default_rng(1), np.resize([1, 0.3], len(RATES)), 0
    for _ in range(300):
        real, generated = scenes(random, count)[:, :-1], scenes(random, 2 * count, RATES * kept)[:, :-1]
        seen = real.any(0)
        low, high = change_intervals(real[:, seen], generated[:, seen])
        misses += not ((low <= kept[seen] - 1) & (kept[seen] - 1 <= high)).all()
    assert misses <= 0.05 * 300


def test_rare_equal_sightings_get_the_exact_poisson_interval():
    real, generated = (np.arange(10**5)[:, None] < count for count in (20, 7))
    share = np.array(stats.binomtest(7, 27).proportion_ci())
    np.testing.assert_allclose(np.ravel(change_intervals(3.0 * real, 3.0 * generated)) + 1, share / (1 - share), 1e-3)


def test_the_noise_floor_and_the_error_are_those_of_fresh_samples():
    random = np.random.default_rng(2)
    real, fewer = scenes(random, 400), RATES / 2
    found = compare_tallies(real, scenes(random, 200, fewer))
    floors = [frechet_distance(scenes(random, 400), scenes(random, 200)) for _ in range(50)]
    again = [frechet_distance(real, scenes(random, 200, fewer)) for _ in range(50)]
    assert found.noise_floor == pytest.approx(np.mean(floors), rel=0.3)
    assert found.standard_error == pytest.approx(np.std(again), rel=0.5)


def test_classes_that_never_vary():
    found = compare_tallies(np.tile([40, 60], (500, 1)), np.tile([20, 80], (500, 1)))
    assert (found.fsd, found.noise_floor) == (800, 0)
    assert [(change.number, round(change.high, 1)) for change in found.dropped] == [(0, -0.5)]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"areas": np.full((2, 4), 25), "names": ()}, "2 classes, and the generated one 4"),
        ({"names": ("sky", "wall")}, "class 0 is 'wall'"),
        ({"segmenter": {"fingerprint": "b", "size": 256}}, "segmented differently"),
        ({"segmenter": {"fingerprint": "a", "size": 128}}, "size 128"),
        ({"areas": [[50, 50]]}, "2 images a side"),
    ],
)
def test_unlike_tallies_are_refused(changes, cause):
    real = SegmentationTally(np.full((2, 2), 50), ("wall", "sky"), {"fingerprint": "a", "size": 256})
    with pytest.raises(InputError, match=cause):
        compare_tallies(real, dataclasses.replace(real, **changes))


def test_stored_details_are_drawn_side_by_side_and_names_stay_text():
    found = compare_tallies(*golden_tallies())
    details = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert Comparison.from_dict(details) == found
    details["classes"][0]["name"] = r"$\bad{$"
    one, two = (
        plot_comparisons({"a": found}, 5),
        plot_comparisons({r"$\bad{$": details, "empty": details | {"classes": []}}, 5),
    )
    assert two.width > 1.8 * one.width
    assert two.height == one.height


def test_rounded_numbers_are_written_out():
    assert [significant(value, 2) for value in (187.3, 0.01234, 7, 0)] == ["190", "0.012", "7", "0"]
