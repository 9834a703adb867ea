"""Logistic regression on one score."""

from firstpath.core.arrays import Floats
from firstpath.utils.fast_exp import approximate_exp
from firstpath.utils.jit.decorators import jit_kernel

MAX_ITERATIONS = 50
MIN_IMPROVEMENT = 1e-6  # in nats, for each unit of weight


@jit_kernel
def fit_logistic(scores: Floats, targets: Floats, weights: Floats, shift: float) -> tuple[float, float]:
    """The maximum-likelihood slope and shift of the log odds, by Newton's method from (0, `shift`)."""
    slope = 0.0
    for _ in range(MAX_ITERATIONS):
        slope_gradient = shift_gradient = a = b = c = total = 0.0
        for i in range(len(scores)):
            p = 1.0 / (1.0 + approximate_exp(-slope * scores[i] - shift))
            error, curvature = weights[i] * (targets[i] - p), weights[i] * p * (1.0 - p)
            slope_gradient, shift_gradient, total = (
                slope_gradient + error * scores[i],
                shift_gradient + error,
                total + weights[i],
            )
            a, b, c = a + curvature * scores[i] * scores[i], b + curvature * scores[i], c + curvature
        determinant = a * c - b * b
        if not determinant > 1e-9 * a * c:  # the scores are all equal
            break
        slope_step, shift_step = (
            c * slope_gradient - b * shift_gradient,
            a * shift_gradient - b * slope_gradient,
        )
        slope, shift = slope + slope_step / determinant, shift + shift_step / determinant
        if slope_step * slope_gradient + shift_step * shift_gradient < MIN_IMPROVEMENT * total * determinant:
            break
    return slope, shift
