import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from firstpath.core.measurement_function import (
    linearize_range,
    linearize_range_difference,
    predict_measurements,
)
from firstpath.utils.jit.decorators import jit_kernel


@jit_kernel
def linearize_both(position, anchor, reference_anchor):
    return linearize_range(position, anchor), linearize_range_difference(position, anchor, reference_anchor)


@given(st.integers(0, 2**32 - 1))
def test_values_match_numpy_and_jacobians_match_finite_differences(seed):
    position, anchor, reference_anchor = points = np.random.default_rng(seed).uniform(-20, 20, (3, 3))
    results = linearize_both(*map(tuple, points))
    for (value_m, jacobian), reference in zip(results, (np.full(3, np.nan), reference_anchor), strict=True):
        np.testing.assert_allclose(value_m, predict_measurements(position, anchor, reference), atol=1e-12)
        expected = approx_fprime(position, predict_measurements, 1e-7, anchor, reference)
        np.testing.assert_allclose(jacobian, expected, atol=1e-5)


def test_jacobian_at_the_anchor_is_zero():
    assert linearize_both((1.0, 2.0, 3.0), (1.0, 2.0, 3.0), (0.0, 0.0, 0.0))[0][1] == (0, 0, 0)
