"""Applying a calibration.

Every regression is stored as a bias table, or curve: biases at evenly spaced measured ranges, interpolated
linearly and constant beyond both ends. So every kind costs one lookup, and no polynomial is extrapolated.
"""

from firstpath.core.arrays import Floats, Ints
from firstpath.utils.jit.decorators import jit_inline, jit_kernel

# The columns of a curve.
START = 0  # the measured range at the first knot, m
DENSITY = 1  # knots per metre
VARIANCE = 2  # of the estimated bias, where it was learned without ground truth, m^2
BIASES = 3  # from here on, measured minus true at each of two or more knots, m

POOLED = 0  # the curve index of an anchor that has no curve of its own


@jit_inline
def calibrate_range(curves: Floats, curve_index: int, range_m: float) -> float:
    """Return `range_m` minus the bias of curve `curve_index`. NaN stays NaN."""
    segment_count = curves.shape[1] - BIASES - 1
    position = (range_m - curves[curve_index, START]) * curves[curve_index, DENSITY]
    position = min(position, float(segment_count)) if position > 0.0 else 0.0
    knot = min(int(position), segment_count - 1)
    left_bias = curves[curve_index, BIASES + knot]
    return range_m - left_bias - (position - knot) * (curves[curve_index, BIASES + knot + 1] - left_bias)


@jit_kernel
def calibrate_ranges(curves: Floats, curve_indices: Ints, ranges: Floats, out: Floats) -> None:
    for row in range(len(ranges)):
        out[row] = calibrate_range(curves, curve_indices[row], ranges[row])
