"""Running statistics of each anchor's residuals."""

import math

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.utils.jit.decorators import jit_kernel

ACCUMULATOR = np.dtype(
    [
        ("measurement_count", "i8"),
        ("residual_count", "i8"),  # measurements in a round with a fix
        ("large_count", "i8"),
        ("mean_residual_m", "f8"),
    ]
)

LARGE_RESIDUAL_M = 0.5
MOVING_AVERAGE_LENGTH = 50
MAX_INNOVATION_M = 2.0  # so that one outlier does not dominate the moving average


@jit_kernel
def accumulate_residuals(indices: Ints, values_m: Floats, residuals_m: Floats, accumulators: Array) -> None:
    """Add each row to the ACCUMULATOR record at `indices[row]`. NaN is a missing value or residual."""
    for row in range(len(indices)):
        accumulator, residual_m = accumulators[indices[row]], residuals_m[row]
        accumulator["measurement_count"] += abs(values_m[row]) < math.inf
        if abs(residual_m) < math.inf:
            accumulator["residual_count"] += 1
            accumulator["large_count"] += abs(residual_m) > LARGE_RESIDUAL_M
            innovation_m = residual_m - accumulator["mean_residual_m"]
            innovation_m = max(-MAX_INNOVATION_M, min(MAX_INNOVATION_M, innovation_m))
            length = min(accumulator["residual_count"], MOVING_AVERAGE_LENGTH)
            accumulator["mean_residual_m"] += innovation_m / length
