"""The dual of support vector data description: minimise a' K a with sum(a) = 1 and 0 <= a <= bound.

Sequential minimal optimisation: each step moves weight from the point deepest inside the sphere to the
one, further out, that lowers the objective most.
"""

import math

from firstpath.core.arrays import Floats
from firstpath.ml.kernels.gram import fill_gram
from firstpath.utils.jit.decorators import jit_kernel

TOLERANCE = 1e-6


@jit_kernel
def solve_svdd_dual(
    frame: Floats,
    terms: Floats,
    points: Floats,
    bound: float,
    weights: Floats,
    kernel_sums: Floats,
    rows: Floats,
) -> None:
    """Improve feasible `weights`, and keep `kernel_sums` = K a, until the KKT conditions hold to TOLERANCE.

    Few rows of K are ever needed, so they are made on demand in rows: (2, points).
    """
    while True:
        source, max_kernel_sum = 0, -math.inf
        for j in range(len(weights)):
            if weights[j] > 0.0 and kernel_sums[j] > max_kernel_sum:
                source, max_kernel_sum = j, kernel_sums[j]
        fill_gram(frame, terms, points[source:], 0, 1, rows)
        target, best_gain, step = -1, 0.0, 0.0
        for j in range(len(weights)):
            excess, curvature = max_kernel_sum - kernel_sums[j], max(2.0 - 2.0 * rows[0, j], 1e-12)
            if excess > TOLERANCE and weights[j] < bound and excess * excess > best_gain * curvature:
                target, best_gain, step = j, excess * excess / curvature, excess / curvature
        if target < 0:
            return
        fill_gram(frame, terms, points[target:], 0, 1, rows[1:])
        capacity = bound - weights[target]
        step = min(step, weights[source], capacity)
        weights[source] -= step
        weights[target] = bound if step == capacity else weights[target] + step
        for j in range(len(weights)):
            kernel_sums[j] += step * (rows[1, j] - rows[0, j])
