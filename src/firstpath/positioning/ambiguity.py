"""The ambiguity test: whether a second solution makes a fix `ambiguous` or `ambiguous_z`."""

from firstpath.core.fix_layout import AMBIGUOUS, AMBIGUOUS_Z, OK
from firstpath.utils.jit.decorators import jit_inline

MIN_WEIGHT_RATIO = 0.25  # a secondary mode with less of the primary mode's probability is ignored
MIN_SEPARATION_M = 0.5
MIN_SQUARED_MAHALANOBIS = 9.0  # closer modes are parts of one solution, which the covariance describes


@jit_inline
def classify_secondary_mode(
    weight_ratio: float,
    squared_mahalanobis: float,
    horizontal_separation_m: float,
    vertical_separation_m: float,
) -> int:
    """Return the status that a secondary mode leaves a fix: AMBIGUOUS, AMBIGUOUS_Z or OK.

    `weight_ratio` is the mode's probability over the primary mode's: 1 for an exact mirror image.
    `squared_mahalanobis` is the distance between the modes under the covariance of one: infinity if unknown.
    """
    if weight_ratio <= MIN_WEIGHT_RATIO or squared_mahalanobis <= MIN_SQUARED_MAHALANOBIS:
        return OK
    if horizontal_separation_m > MIN_SEPARATION_M:
        return AMBIGUOUS
    return AMBIGUOUS_Z if abs(vertical_separation_m) > MIN_SEPARATION_M else OK
