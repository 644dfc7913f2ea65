"""The demo with the real VGG weights, against the textbook estimator in float64."""

import numpy as np
import pytest

import stylegan_fast as sf
from stylegan_fast.strict import strict_float32
from tests.metrics.support import worst_error
from tests.metrics.textbook import HalfOperands, Textbook, pairs_of
from tests.perception.support import real_lpips
from tests.support import KERNEL_DEVICE, ROOT

pytestmark = pytest.mark.real_weights
METRIC = sf.metrics.METRICS["ppl_wend"]
TRUTH = np.loadtxt(ROOT / "tests/data/path-length/demo-ppl_wend.txt")


def demo(precision):
    return sf.load_generator("demo", KERNEL_DEVICE, precision), real_lpips(precision).to(KERNEL_DEVICE)


def test_the_stored_truth_is_the_textbooks():
    G, lpips = demo("float32")
    for numbers in (range(2), range(510, 512)):
        lengths = Textbook(G, lpips).double().of_pairs(pairs_of(METRIC, G, numbers), METRIC)
        assert worst_error(lengths, TRUTH[numbers]) < 1e-5


def test_the_float16_mean_of_512_pairs_is_within_half_a_percent():
    G, lpips = demo("float16")
    lengths = sf.evaluate(G, METRIC, samples=512, lpips=lpips).values
    assert lengths.mean() == pytest.approx(TRUTH.mean(), rel=5e-3)
    assert 1e-3 < np.median(abs(lengths / TRUTH - 1)) < 3e-2  # it did round
    assert G.synthesis.executor.redone == lpips.executor.redone == 0


def test_each_float32_pair_is_within_a_thousandth():
    G, lpips = demo("float32")
    count = 512 if KERNEL_DEVICE == "cuda" else 32
    assert worst_error(sf.evaluate(G, METRIC, samples=count, lpips=lpips).values, TRUTH[:count]) < 1e-3


def test_the_textbook_estimator_is_many_times_too_large_in_float16():
    G, lpips = demo("float32")
    textbook, pairs, truth = Textbook(G, lpips), pairs_of(METRIC, G, range(8)), TRUTH[:8].mean()
    with strict_float32(G.device):
        assert textbook.of_pairs(pairs, METRIC).mean().item() == pytest.approx(truth, rel=1e-2)
        with HalfOperands():
            assert textbook.of_pairs(pairs, METRIC).mean() > 5 * truth
