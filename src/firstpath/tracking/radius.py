"""The 95% radius of a Gaussian position."""

import math

from firstpath.utils.jit.decorators import jit_inline

CIRCULAR_RADIUS95 = 2.448  # in standard deviations: the root of the chi-square quantile


@jit_inline
def compute_radius95(xx: float, xy: float, yy: float) -> float:
    """Return the radius of the circle that holds 95% of a Gaussian with this covariance, to within 1%."""
    middle, half_gap = 0.5 * (xx + yy), math.sqrt(0.25 * (xx - yy) * (xx - yy) + xy * xy)
    axis_ratio = math.sqrt(max(middle - half_gap, 0.0) / (middle + half_gap))
    return math.sqrt(middle + half_gap) * (1.96 + (0.118 + 0.37 * axis_ratio) * axis_ratio * axis_ratio)
