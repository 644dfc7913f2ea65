import math

import numpy as np
import pytest

from stylegan_fast.batching import require_count
from stylegan_fast.errors import InputError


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
