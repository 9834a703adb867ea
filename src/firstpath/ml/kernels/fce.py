"""Fuzzy comprehensive evaluation (eqs. 12 to 14) in O(log p) for p priors.

Eq. 13 averages a triangle of half-width x over the priors: a prior v adds v / x if it is at most x,
2 - v / x if it is at most 2x, and nothing beyond. Two searches and running sums give that exactly.

table: (factors, TABLE_ROWS, priors + 1). Row VALUE holds both classes' priors in order, then infinity.
    At column i, rows COUNT + c and SUM + c hold the count and the sum of class c's priors before i, each
    divided by the size of that class.
"""

from typing import Any

from firstpath.core.arrays import Floats
from firstpath.utils.jit.decorators import jit_helper, jit_inline, jit_kernel

MILD, SEVERE = 0, 1
VALUE, COUNT, SUM, TABLE_ROWS = 0, 1, 3, 5
SELECTION_THRESHOLD = 0.7  # a membership above this selects one expert alone
GREATEST_LOG_FACTOR = 600.0  # for factors that come as logs: twice its exponential is still finite


@jit_inline
def _compute_class_membership(table: Floats, class_index: int, x: float, middle: int, end: int) -> float:
    if x == 0.0:  # the triangle has shrunk to a point
        return table[COUNT + class_index, middle]
    sums = 2.0 * table[SUM + class_index, middle] - table[SUM + class_index, end]
    return max(0.0, 2.0 * (table[COUNT + class_index, end] - table[COUNT + class_index, middle]) + sums / x)


@jit_helper
def compute_memberships(table: Floats, x: float) -> tuple[float, float]:
    """Eq. 13 for both classes, from one factor's table: (TABLE_ROWS, priors + 1)."""
    middle = end = 0
    span = table.shape[1]
    while span > 1:  # both searches at once, without branches
        half = span >> 1
        middle += half * (table[VALUE, middle + half - 1] <= x)
        end += half * (table[VALUE, end + half - 1] <= 2.0 * x)
        span -= half
    return _compute_class_membership(table, MILD, x, middle, end), _compute_class_membership(
        table, SEVERE, x, middle, end
    )


@jit_inline
def compute_severe_degree(table: Floats, weights: Floats, factors: Floats) -> float:
    """The second entry of eq. 14; a half where no prior of either class is near."""
    mild = severe = 0.0
    for k in range(len(weights)):
        of_mild, of_severe = compute_memberships(table[k], factors[k])
        mild += weights[k] * of_mild
        severe += weights[k] * of_severe
    return severe / (mild + severe) if mild + severe > 0.0 else 0.5


@jit_inline
def compute_severe_fraction(degree: Any) -> Any:
    """The weight of the severe expert in eq. 15, for one degree or an array of them."""
    return (degree > SELECTION_THRESHOLD) + degree * (
        (degree >= 1.0 - SELECTION_THRESHOLD) & (degree <= SELECTION_THRESHOLD)
    )


@jit_kernel
def fill_degrees(table: Floats, weights: Floats, factors: Floats, start: int, stop: int, out: Floats) -> None:
    """Entries `start` to `stop` of out: (rows,). factors: (rows, factors)."""
    for row in range(start, stop):
        out[row] = compute_severe_degree(table, weights, factors[row])


@jit_kernel
def fill_memberships(table: Floats, factors: Floats, out: Floats) -> None:
    """Eq. 13 alone. out: (2, rows, factors)."""
    for row in range(len(factors)):
        for k in range(len(table)):
            out[MILD, row, k], out[SEVERE, row, k] = compute_memberships(table[k], factors[row, k])
