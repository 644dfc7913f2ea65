import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast.metrics import frechet_distance
from stylegan_fast.metrics.frechet import Gaussian, Moments, frechet

pytestmark = pytest.mark.filterwarnings("ignore:.*samples cannot span")


def from_rows(a, b):
    """Another way: the singular values of the product of the centred rows, with no covariance."""
    left, right = ((x - x.mean(0)) / (len(x) - 1) ** 0.5 for x in (a, b))
    spread = (left**2).sum() + (right**2).sum() - 2 * np.linalg.svd(left @ right.T, compute_uv=False).sum()
    return ((a.mean(0) - b.mean(0)) ** 2).sum(), spread


@given(st.integers(0, 99), st.integers(2, 40), st.integers(2, 40), st.integers(1, 30), st.integers(0, 6))
def test_both_terms_at_any_rank_and_scale(seed, first, second, size, decades):
    random = np.random.RandomState(seed)
    a, b = (random.randn(n, size) @ random.randn(size, size) * np.logspace(0, -decades, size) for n in (first, second))
    a[:, 0] *= seed % 2  # a dead feature
    for pair in ((a, b), (b, a), (a + 1e4, b + 1e4)):
        assert frechet(*map(Gaussian.fit, pair)) == pytest.approx(from_rows(a, b), rel=1e-7, abs=1e-9)
    assert 0 <= frechet_distance(a, a) < 1e-10


def test_it_is_the_textbook_formula():
    linalg = pytest.importorskip("scipy.linalg")
    a, b = np.random.RandomState(0).gamma(2, size=(2, 5000, 12)) * np.reshape([1, 1.5], (2, 1, 1))
    first, second = np.cov(a.T), np.cov(b.T)
    truth = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(first + second - 2 * linalg.sqrtm(first @ second))
    assert frechet_distance(a, b) == pytest.approx(truth, rel=1e-10)


def test_a_hundred_samples_in_2048_dimensions_give_a_real_number_and_a_warning():
    a, b = np.random.RandomState(0).rand(2, 100, 2048)
    with pytest.warns(UserWarning, match="100 samples cannot span 2048 features"):
        distance = frechet_distance(a, b)
    assert type(distance) is float
    assert distance == pytest.approx(sum(from_rows(a, b)), rel=1e-9)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=6))
def test_streamed_moments_do_not_depend_on_the_batches(sizes):
    rows, moments = torch.randn(sum(sizes), 5, dtype=torch.float64) + 1e6, Moments(5, torch.device("cpu"))
    for batch in rows.split(sizes):
        moments.add(batch)
    torch.testing.assert_close(moments.gaussian().covariance, (rows - 1e6).T.cov(), atol=1e-8, rtol=0)


def test_features_come_in_any_container():
    a, b = np.random.RandomState(0).randint(0, 200, (2, 20, 3))
    forms = (np.ndarray.tolist, lambda x: x.astype(">f4")[::-1], lambda x: torch.tensor(x).half().requires_grad_())
    with torch.autocast("cpu"):
        assert [frechet_distance(form(a), form(b)) for form in forms] == pytest.approx([sum(from_rows(a, b))] * 3)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.ones(3), r"features_b has shape \[3\]"),
        (np.ones((1, 3)), "2 or more"),
        (np.ones((2, 20000)), "1 to 16384"),
        (np.ones((5, 4)), "3 features, and the other 4"),
        (np.full((5, 3), np.nan), "features_b: some values are NaN"),
        (np.ones((5, 3), complex), "expected real numbers"),
        ([[1, 2, 3], [1]], "different lengths"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(sf.InputError, match=message):
        frechet_distance(np.ones((5, 3)), features)
