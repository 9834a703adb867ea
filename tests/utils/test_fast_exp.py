import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.utils.fast_exp import approximate_exp
from firstpath.utils.jit.decorators import jit_kernel


@jit_kernel
def fill_exponentials(values):
    for j in range(len(values)):
        values[j] = approximate_exp(values[j])


def compute_exp(values):
    values = np.array(values, dtype=np.float64)
    fill_exponentials(values)
    return values


@given(st.lists(st.floats(-690, 690), min_size=1, max_size=40))
def test_agrees_with_the_library(values):
    np.testing.assert_allclose(compute_exp(values), np.exp(values), rtol=2e-13)


def test_is_accurate_across_a_whole_period():
    values = np.linspace(-1.0, 1.0, 10_001)
    np.testing.assert_allclose(compute_exp(values), np.exp(values), rtol=2e-14)


def test_extremes_stay_finite_and_nan_stays_nan():
    tiny, also_tiny, huge, also_huge, missing, one = compute_exp(
        [-math.inf, -1e9, 1e9, math.inf, math.nan, 0]
    )
    assert 0.0 < tiny == also_tiny < 1e-300
    assert 1e300 < huge == also_huge < math.inf
    assert math.isnan(missing)
    assert one == pytest.approx(1.0, abs=1e-15)
