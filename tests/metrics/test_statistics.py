import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast.metrics.pairs import BLOCK, seeded_pairs
from stylegan_fast.metrics.trimming import trimmed_mean


def drawn(numbers, seed=0):
    return [torch.cat(field) for field in zip(*seeded_pairs(seed, numbers, 4, 3), strict=True)]


@given(st.integers(2, 700), st.integers(1, 1000))
def test_the_filter_rounds_outwards_and_keeps_ties(count, levels):
    values = np.random.RandomState(count).randint(levels, size=count).astype(float)
    ranked, cut = sorted(values), (count - 1) // 100
    kept = [value for value in values if ranked[cut] <= value <= ranked[-1 - cut]]
    assert trimmed_mean(values)[0] == pytest.approx(sum(kept) / len(kept))


def test_the_standard_error_is_the_spread_from_seed_to_seed():
    """With tails this heavy, the deviation of all values says 30% more, and that of the kept ones 20% less."""
    means, errors = np.array([trimmed_mean(v) for v in np.random.RandomState(0).lognormal(0, 1.2, (2000, 2000))]).T
    assert errors.mean() == pytest.approx(means.std(), rel=0.04)


@given(st.integers(0, 3 * BLOCK - 1), st.integers(1, 3 * BLOCK))
def test_any_share_sees_the_same_pairs(first, count):
    share = range(3 * BLOCK)[first : first + count]
    for part, whole in zip(drawn(share), drawn(range(3 * BLOCK)), strict=True):
        assert torch.equal(part, whole[share.start : share.stop])


def test_pairs_are_independent_and_distributed_as_the_protocols_say():
    start, end, t, c, noise_seeds = map(
        torch.cat, zip(drawn(range(4 * BLOCK)), drawn(range(4 * BLOCK), 1), strict=True)
    )
    columns = torch.cat([start, end, (t[:, None] - 0.5) * 12**0.5], 1)
    assert columns.mean(0).abs().max() < 0.05
    assert (columns.T.cov() - torch.eye(9)).abs().max() < 0.06
    assert (c.sum(1) == 1).all()
    assert (c.mean(0) - 1 / 3).abs().max() < 0.02
    assert len(noise_seeds.unique()) == len(t.unique()) == 8 * BLOCK
