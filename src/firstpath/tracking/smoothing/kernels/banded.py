"""Cholesky factorization of a symmetric banded matrix A = R^T R, solves, and the band of its inverse.

``band[i, j]`` holds A[i, i + j]. Every array has BANDWIDTH rows of zeros after the last unknown, so that
the inner loops have a constant length and unroll.
"""

import math

from firstpath.core.arrays import Floats
from firstpath.utils.jit.decorators import jit_kernel

BANDWIDTH = 6  # the motion prior couples a coordinate with itself two knots later, at 3 coordinates a knot

_MIN_PIVOT = 1e-12  # rounding can make the pivot of an undetermined unknown negative
_UNDERFLOW_LIMIT = 1e-100  # fill-in decays geometrically, and subnormal arithmetic is slow


@jit_kernel
def factorize_banded(band: Floats, border: Floats) -> None:
    """Overwrite `band` with R, its diagonal inverted, and the columns B of `border` with R^-T B."""
    for i in range(len(band) - BANDWIDTH):
        inverse_pivot = 1.0 / math.sqrt(max(band[i, 0], _MIN_PIVOT))
        band[i, 0] = inverse_pivot
        for j in range(1, BANDWIDTH + 1):
            band[i, j] *= inverse_pivot
        for j in range(1, BANDWIDTH + 1):
            for k in range(j, BANDWIDTH + 1):
                band[i + j, k - j] -= band[i, j] * band[i, k]
        # Before the first row, i - j wraps to the padding.
        r1, r2, r3 = band[i - 1, 1], band[i - 2, 2], band[i - 3, 3]
        r4, r5, r6 = band[i - 4, 4], band[i - 5, 5], band[i - 6, 6]
        b1, b2, b3 = border[i - 1], border[i - 2], border[i - 3]
        b4, b5, b6, row = border[i - 4], border[i - 5], border[i - 6], border[i]
        for c in range(len(row)):
            known = r1 * b1[c] + r2 * b2[c] + r3 * b3[c] + r4 * b4[c] + r5 * b5[c] + r6 * b6[c]
            value = (row[c] - known) * inverse_pivot
            row[c] = value if abs(value) > _UNDERFLOW_LIMIT else 0.0


@jit_kernel
def substitute_backwards(factor: Floats, columns: Floats) -> None:
    """Overwrite `columns`, shape (len(factor), n), with R^-1 `columns`."""
    for i in range(len(factor) - BANDWIDTH - 1, -1, -1):
        for c in range(columns.shape[1]):
            value = columns[i, c]
            for j in range(BANDWIDTH, 0, -1):
                value -= factor[i, j] * columns[i + j, c]
            columns[i, c] = value * factor[i, 0] if abs(value) > _UNDERFLOW_LIMIT else 0.0


@jit_kernel
def invert_banded(factor: Floats, inverse: Floats) -> None:
    """Write the band of S = A^-1 by Takahashi's recursion, which follows from R S = R^-T."""
    for i in range(len(factor) - BANDWIDTH - 1, -1, -1):
        diagonal = factor[i, 0]
        for j in range(1, BANDWIDTH + 1):
            total = 0.0
            for k in range(1, BANDWIDTH + 1):
                total -= factor[i, k] * inverse[i + min(j, k), abs(j - k)]
            inverse[i, j] = total * factor[i, 0]
            diagonal -= factor[i, j] * inverse[i, j]
        inverse[i, 0] = diagonal * factor[i, 0]
