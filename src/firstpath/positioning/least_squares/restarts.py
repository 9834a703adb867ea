"""The choice among a round's guesses: where its first descent starts, and where it restarts."""

import math

from firstpath.core.arrays import Floats
from firstpath.positioning.constraints import reflect_in_plane
from firstpath.positioning.geometry import COINCIDENCE_M
from firstpath.positioning.least_squares import lane_table as rows
from firstpath.positioning.least_squares.initial_guesses import COST, OFFSET, PRIORITY, load_guesses
from firstpath.positioning.least_squares.lane_table import Mode
from firstpath.utils.jit.decorators import jit_inline
from firstpath.utils.jit.simd import LANE_COUNT, load_lanes, select, store_lanes

# Chosen on simulated layouts, so that the search misses the global minimum in under 1 of 1,000.
L2_RESTARTS_2D, RESTARTS_2D, RESTARTS_3D, MAX_RESTARTS = 3, 5, 9, 19
EXTRA_OUTSIDE_RESTARTS = 4
MAX_L1_COST_RATIO = 1.3  # an l1 minimum is not far below some intersection


@jit_inline
def get_restart_limits(table: Floats, lane: int, mode: Mode, is_clamped: bool) -> tuple[int, float]:
    """Return the maximum number of restarts, and the maximum cost of a guess relative to the incumbent's."""
    if is_clamped:  # the guesses are no longer intersections, so their costs say less
        return MAX_RESTARTS, math.inf
    estimates_z = table[rows.Z_PRIOR, lane] == 0.0
    if mode.has_offset and table[rows.COUNT, lane] <= 4 + estimates_z:  # few hyperbolas, which may not meet
        return MAX_RESTARTS, math.inf
    # Outside the anchors' hull the far field fits arrival times well, and their minima avoid intersections.
    cost = table[rows.COST, lane]
    is_outside = mode.has_offset and table[rows.FAR_FIELD_COST, lane] < cost * (cost if mode.is_l1 else 2.0)
    is_plain_l2 = not (mode.is_l1 or is_outside or mode.has_log_residuals)
    count = RESTARTS_3D if estimates_z else L2_RESTARTS_2D if is_plain_l2 else RESTARTS_2D
    max_cost_ratio = MAX_L1_COST_RATIO if mode.is_l1 and not is_outside else math.inf
    return count + EXTRA_OUTSIDE_RESTARTS * is_outside, max_cost_ratio


@jit_inline
def find_best_guess(guesses: Floats, count: int) -> int:
    """Return the index of the unused guess with the least PRIORITY, or -1."""
    index, min_priority = -1, math.inf
    for column in range(count):
        if guesses[PRIORITY, column] < min_priority:
            index, min_priority = column, guesses[PRIORITY, column]
    return index


@jit_inline
def start_at_guess(guesses: Floats, count: int, index: int, table: Floats, lane: int, mode: Mode) -> None:
    """Make a guess the start of a column's next descent, and mark it as used."""
    x, y, z = guesses[0, index], guesses[1, index], guesses[2, index]
    table[rows.POSITION, lane], table[rows.POSITION + 1, lane], table[rows.POSITION + 2, lane] = x, y, z
    mean_cost = guesses[COST, index] / table[rows.TOTAL_WEIGHT, lane]
    table[rows.OFFSET, lane] = guesses[OFFSET, index]
    table[rows.RESIDUAL_SCALE, lane] = mean_cost if mode.is_l1 else math.sqrt(mean_cost)
    guesses[COST, index] = guesses[PRIORITY, index] = math.inf
    for column in range(count if mode.is_bounded else 0):  # many guesses are clamped to the same corner
        if guesses[0, column] == x and guesses[1, column] == y and guesses[2, column] == z:
            guesses[COST, column] = guesses[PRIORITY, column] = math.inf


@jit_inline
def rank_guesses(table: Floats, lane: int, max_cost_ratio: float, guesses: Floats, count: int) -> None:
    """Give priority to the guesses to which the cost rises least steeply from the column's minimum."""
    incumbent_cost = table[rows.COST, lane]
    for start in range(0, count, LANE_COUNT):
        x, y, z = load_guesses(guesses, start)
        x, y = x - table[rows.POSITION, lane], y - table[rows.POSITION + 1, lane]
        z -= table[rows.POSITION + 2, lane]
        cost, distance_m2 = load_lanes(guesses, COST, start), x * x + y * y + z * z
        rise = cost - incumbent_cost
        is_excluded = (cost > max_cost_ratio * incumbent_cost) | (distance_m2 < COINCIDENCE_M**2)
        store_lanes(guesses, PRIORITY, start, select(is_excluded, math.inf, rise * abs(rise) / distance_m2))


@jit_inline
def reflect_to_preferred_side(table: Floats, lane: int) -> bool:
    """Reflect a column's POSITION in the anchors' plane; return whether it is then on the preferred side."""
    side = table[rows.PREFERRED_SIDE, lane]
    if side == 0.0:
        return False
    x, y, z = table[rows.POSITION, lane], table[rows.POSITION + 1, lane], table[rows.POSITION + 2, lane]
    a, b, c = table[rows.PLANE, lane], table[rows.PLANE + 1, lane], table[rows.PLANE + 2, lane]
    scale = 1.0 / math.sqrt(a * a + b * b + 1.0)
    x2, y2, z2 = reflect_in_plane((0.0, 0.0, c), (-a * scale, -b * scale, scale), (x, y, z))
    table[rows.POSITION, lane], table[rows.POSITION + 1, lane], table[rows.POSITION + 2, lane] = x2, y2, z2
    return side * (z2 - z) > 0.0
