"""The offsets that kernels use agree with the field names that other code uses."""

import numpy as np

from firstpath.core import fix_layout
from firstpath.error_models import range_likelihood
from firstpath.positioning.solver_config import SolverConfig


def get_offsets(dtype):
    return [offset // 8 for _, offset in dtype.fields.values()]


def test_fix_offsets():
    names = "POSITION", "COVARIANCE", "RADIUS95", "RANGES_USED", "STATUS", "VELOCITY"
    assert get_offsets(fix_layout.FIX) == [getattr(fix_layout, name) for name in names]


def test_range_likelihood_offsets():
    names = (
        "WEIGHT",
        "CENTRE",
        "POSITIVE_ERROR_SCALE",
        "NEGATIVE_ERROR_SCALE",
        "MEASURED",
        "P_NLOS",
        "CORRECTED",
        "SIGMA",
    )
    assert get_offsets(range_likelihood.RANGE_LIKELIHOOD) == [
        getattr(range_likelihood, name) for name in names
    ]
    assert range_likelihood.RANGE_LIKELIHOOD.itemsize == 8 * range_likelihood.LIKELIHOOD_SIZE


def test_solver_config_offsets():
    row = SolverConfig("below", [1, 2, 3, 4], 0.3, 0.4, 0.5, 0.6).to_array()
    names = "LOW", "HIGH", "SIDE", "COMMON_BIAS_STD", "NLOS_FRACTION", "NLOS_CORRELATION", "POSITION_STD"
    np.testing.assert_array_equal(
        [row[getattr(fix_layout, name)] for name in names], [1, 3, -1, 0.3, 0.4, 0.5, 0.6]
    )
