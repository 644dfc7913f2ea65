import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast import InputError
from stylegan_fast.latents import MAX_SEED, Seeds, seeds_to_z, slerp


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 5)), min_size=1))
def test_seeds_behave_as_the_list_they_stand_for(runs):
    listed = [seed for first, more in runs for seed in range(first, first + more + 1)]
    seeds = Seeds(",".join(f"{first}-{first + more}" for first, more in runs))
    assert list(seeds) == seeds.take(np.arange(len(seeds))).tolist() == list(Seeds(str(seeds))) == listed
    assert str(seeds) == str(Seeds(listed))
    assert {seed for seed in range(50) if seed in seeds} == set(listed)


@pytest.mark.parametrize(
    "typed",
    [
        " 1 - 3 , 7, ",
        "1\u20133;7",
        "1 2 3 7",
        "[1, 2, 3, 7]",
        "(1, 2, 3),[7]",
        "\ufeff1-3,7",
        "0001-0003,0007",
        "1-3\r\n7\n",
        "\uff11-\uff13\uff0c7",
        np.array([1, 2, 3, 7]),
        torch.tensor([1, 2, 3, 7]),
    ],
)
def test_seeds_as_people_type_them(typed):
    assert str(Seeds(typed)) == "1-3,7"


def test_seeds_that_only_resemble_a_thousands_separator():
    assert [len(Seeds(text)) for text in ("0-9, 999", "0-99,123", "5,999", "0-9,999-1000", "0-9\n999")] == [
        11,
        101,
        2,
        12,
        11,
    ]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "no seeds"),
        ([], "no seeds"),
        ("-1", "'-1' is neither"),
        ("3, -1", "'-1' is neither"),
        ("1 -3", "'-3' is neither"),
        ("1.5", "neither"),
        ("9" * 5000, "neither"),
        ("9-3", "backwards"),
        ("0-10,000", "one number or two"),
        ("0-9,999", "one number or two"),
        ("0-9\u202f999", "one number or two"),
        ("0-49,999; 60000", "one number or two"),
        ("0-10\u202f000", "one number or two"),
        (f"0-{2**32}", "4294967295"),
        ([1.0], "whole number"),
        (range(-1, 3), "whole number"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_seeds_are_named(typed, cause):
    with pytest.raises(InputError, match=cause):
        Seeds(typed)


@pytest.mark.parametrize("every", [f"0-{MAX_SEED}", range(2**32)])
def test_every_seed_at_once_is_not_listed(every):
    seeds = Seeds(every)
    assert len(seeds) == 2**32
    assert seeds.take(np.array([MAX_SEED])).tolist() == [MAX_SEED]


@given(st.lists(st.integers(0, MAX_SEED), min_size=1, max_size=4), st.integers(1, 9))
def test_z_is_nvidias_even_where_a_spare_gaussian_is_left_over(seeds, z_dim):
    expected = np.concatenate([np.random.RandomState(seed).randn(1, z_dim) for seed in seeds])
    assert np.array_equal(seeds_to_z(seeds, z_dim), expected)


@given(st.floats(0, 3.1), st.floats(-0.5, 1.5), st.floats(0.1, 10))
def test_slerp_turns_by_its_share_of_the_angle(angle, t, length):
    def direction(angle):
        return torch.tensor([math.cos(angle), 0, math.sin(angle)], dtype=torch.float64)

    torch.testing.assert_close(slerp(direction(0), length * direction(angle), t), direction(t * angle))


def test_slerp_takes_a_t_for_each_pair_and_flags_opposites():
    a, b = torch.randn(2, 3, 5)
    b[2] = -a[2]
    points = slerp(a, b, torch.tensor([0, 1, 0.3]))
    torch.testing.assert_close(points[:2], torch.nn.functional.normalize(torch.stack([a[0], b[1]])))
    assert points[2].isnan().all()
