"""The records that kernels exchange as rows of float64: a fix, and the solver configuration.

Kernels index a row by the offsets below. Other code uses the field names of `FIX` and of `SolverConfig`.
"""

import numpy as np

from firstpath.core.arrays import Array, Floats

FIX = np.dtype(
    [
        ("position", np.float64, 3),  # m; a 2D problem has the tag and the anchors at z = 0
        ("covariance", np.float64, (3, 3)),  # m^2; zero along z if the height is known
        ("radius95_m", np.float64),
        ("ranges_used", np.float64),
        ("status", np.float64),  # an index into STATUSES
        ("velocity", np.float64, 3),  # m/s; NaN from a Locator
    ]
)
POSITION, COVARIANCE, RADIUS95, RANGES_USED, STATUS, VELOCITY = 0, 3, 12, 13, 14, 15
FIX_SIZE = FIX.itemsize // 8

# From worst to best, so that min() combines two statuses.
STATUSES = ("too_few", "coasting", "poor_fit", "ambiguous", "ambiguous_z", "ok")
TOO_FEW, COASTING, POOR_FIT, AMBIGUOUS, AMBIGUOUS_Z, OK = range(6)

# Offsets in `SolverConfig.to_array()`. LOW and HIGH are the corners (x, y, z) of the bounds.
LOW, HIGH, SIDE, COMMON_BIAS_STD, NLOS_FRACTION, NLOS_CORRELATION, POSITION_STD = 0, 3, 6, 7, 8, 9, 10


def view_fix_fields(rows: Floats) -> Array:
    """Return a writable view of `rows`, shape (..., FIX_SIZE), as records of dtype `FIX`, shape (...)."""
    return rows.view(FIX)[..., 0]
