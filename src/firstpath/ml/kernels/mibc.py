"""A warm start for MIBC's quadratic program: Newton's method on its primal, with the hinge smoothed.

With slack = 1 - Z w and root = sqrt(slack^2 + width^2), the smoothed hinge is (slack + root) / 2. Its
slope, between 0 and 1, estimates a row's dual variable divided by C.
"""

import math

from firstpath.core.arrays import Floats
from firstpath.utils.jit.decorators import jit_helper, jit_inline, jit_kernel

SLACK, SLOPE, CURVATURE, CHANGE, ROW_WORK = range(5)
MAX_ITERATIONS = 200


@jit_helper
def _compute_dot(a: Floats, b: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@jit_inline
def _compute_hinge(slack: float, width: float) -> tuple[float, float]:
    """The smoothed hinge, in a form that does not cancel, and the root."""
    root = math.sqrt(slack * slack + width * width)
    return max(slack, 0.0) + 0.5 * width * width / (root + abs(slack)), root


@jit_helper
def _compute_objective(C: float, width: float, w: Floats, step: Floats, rows: Floats, length: float) -> float:
    """The primal over C, at w + length * step."""
    value = 0.0
    for k in range(len(w)):
        value += 0.5 * (w[k] + length * step[k]) ** 2 / C
    for i in range(rows.shape[1]):
        value += _compute_hinge(rows[SLACK, i] - length * rows[CHANGE, i], width)[0]
    return value


@jit_kernel
def minimize_smoothed_primal(
    columns: Floats, C: float, width: float, w: Floats, rows: Floats, system: Floats
) -> None:
    """Move w to the minimum, keeping rows[SLACK] = 1 - Z w, and leave the slopes in rows[SLOPE].

    columns: (features, n), the transpose of Z. rows: (ROW_WORK, n). system: (features + 1, features).
    """
    features, count = columns.shape
    slack, slope, curvature, change = rows[SLACK], rows[SLOPE], rows[CURVATURE], rows[CHANGE]
    step = system[features]
    for _ in range(MAX_ITERATIONS):
        value = 0.5 * _compute_dot(w, w, features) / C
        for i in range(count):
            hinge, root = _compute_hinge(slack[i], width)
            slope[i], curvature[i] = hinge / root, 0.5 * width * width / (root * root * root)
            value += hinge
        for k in range(features):  # each row of the Hessian goes straight into its Cholesky factor
            for i in range(count):
                change[i] = curvature[i] * columns[k, i]
            for j in range(k + 1):
                entry = _compute_dot(change, columns[j], count) - _compute_dot(system[k], system[j], j)
                system[k, j] = entry / system[j, j] if j < k else math.sqrt(max(entry, 0.0) + 1.0 / C)
            step[k] = (
                _compute_dot(slope, columns[k], count) - w[k] / C - _compute_dot(system[k], step, k)
            ) / system[k, k]
        converged = _compute_dot(step, step, features) < 1e-2 * min(width, value)
        for i in range(count):
            change[i] = 0.0
        for k in range(features - 1, -1, -1):
            step[k] = along = step[k] / system[k, k]
            for j in range(k):
                step[j] -= along * system[k, j]
            for i in range(count):
                change[i] += along * columns[k, i]

        length = 1.0
        while (
            not converged and length > 1e-20 and _compute_objective(C, width, w, step, rows, length) > value
        ):
            length *= 0.3
        for k in range(features):
            w[k] += length * step[k]
        for i in range(count):
            slack[i] -= length * change[i]
            # Moved to first order only, the slopes keep w = Z' a exact.
            slope[i] = min(max(slope[i] - length * curvature[i] * change[i], 0.0), 1.0)
        if converged:
            return
