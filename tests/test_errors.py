import math

import numpy as np
import pytest

from stylegan_fast.errors import InputError, require_amount, require_count


@pytest.mark.parametrize("value", [3, 3.0, np.int64(3), np.float32(3)])
def test_a_count_becomes_pythons_integer(value):
    count = require_count("n", value, 3, 3)
    assert (count, type(count)) == (3, int)


@pytest.mark.parametrize("value", [0, 2.5, True, "3", None, math.nan, math.inf, np.float32("inf"), -(10**400)])
def test_anything_else_is_refused(value):
    with pytest.raises(InputError, match=r"n is .*; expected a whole number from 1 up"):
        require_count("n", value)


def test_a_count_may_have_a_limit():
    with pytest.raises(InputError, match="n is 9; expected a whole number from 0 to 8"):
        require_count("n", 9, 0, 8)


@pytest.mark.parametrize(("value", "kind"), [(2, int), (np.int64(2), int), (2.0, float), (np.float32(2), float)])
def test_an_amount_becomes_pythons_number(value, kind):
    amount = require_amount("x", value)
    assert (amount, type(amount)) == (2, kind)


@pytest.mark.parametrize("value", [-1e-9, "3", None, math.nan, math.inf])
def test_an_amount_is_finite_and_not_negative(value):
    with pytest.raises(InputError, match=r"x is .*; expected a finite number from 0 up"):
        require_amount("x", value)
