"""Starting points of the global search for one column of a table, with the cost at each.

They are the intersections of ranges or of hyperbolas, at or near which the l1 minima lie.
"""

import math

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import compute_range
from firstpath.positioning.geometry import MIN_GUESS_OFFSET_M, fill_hyperbolic_guesses, fill_initial_guesses
from firstpath.positioning.least_squares import lane_table as rows
from firstpath.positioning.least_squares.bounds import clamp_position
from firstpath.positioning.least_squares.lane_table import MAX_MEASUREMENTS, LaneVector, Mode, get_first_row
from firstpath.positioning.least_squares.trust_region import compute_log_residual
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline
from firstpath.utils.jit.simd import (
    LANE_COUNT,
    Lanes,
    broadcast_double,
    is_any_lane,
    load_lanes,
    select,
    store_lanes,
)

# Guesses are the columns of an array of shape (GUESS_ROWS, MAX_GUESSES). The first three rows are x, y, z.
OFFSET, COST, PRIORITY, GUESS_ROWS = 3, 4, 5, 6
MAX_GUESSES, MAX_INTERSECTIONS = 160, 72
OUTWARD_ANCHORS, OUTWARD_FACTORS = 3, (0.001, 0.1, 1.0, 8.0)
MAX_MEDIAN_CANDIDATES = 12
UNBOUNDED_CORNER_M = 5e3  # stands in for an infinite bound


@jit_inline
def _broadcast_vector(table: Floats, row: int, lane: int) -> LaneVector:
    x, y, z = table[row, lane], table[row + 1, lane], table[row + 2, lane]
    return broadcast_double(x), broadcast_double(y), broadcast_double(z)


@jit_inline
def load_guesses(guesses: Floats, start: int) -> LaneVector:
    return load_lanes(guesses, 0, start), load_lanes(guesses, 1, start), load_lanes(guesses, 2, start)


@jit_inline
def compute_side_penalty(position: LaneVector, plane: LaneVector, side: Lanes, penalty: Lanes) -> Lanes:
    """Return `penalty` where `position` is not on the preferred `side` of `plane`, and 0 elsewhere."""
    clearance_m = side * (position[2] - plane[0] * position[0] - plane[1] * position[1] - plane[2])
    return select(clearance_m < 0.0, penalty, 0.0)


@jit_inline
def _fill_outward_guesses(anchors: Floats, arrivals_m: Floats, height: float, guesses: Floats) -> int:
    """Write points on the rays from the anchors' centroid through those with the earliest arrivals.

    The cost of arrival times has a cusp at such an anchor and a valley behind it, where no hyperbolas meet.
    """
    anchor_count = min(len(anchors), OUTWARD_ANCHORS)
    for rank in range(anchor_count):
        earliest = 0
        for i in range(len(anchors)):
            earliest = i if arrivals_m[i] < arrivals_m[earliest] else earliest
        arrivals_m[earliest] = math.inf
        for axis in range(3):
            outward_m = -MIN_GUESS_OFFSET_M
            for i in range(len(anchors)):
                outward_m += (anchors[earliest, axis] - anchors[i, axis]) / len(anchors)
            for k, factor in enumerate(OUTWARD_FACTORS):
                coordinate = anchors[earliest, axis] + factor * outward_m
                guesses[rank * len(OUTWARD_FACTORS) + k, axis] = (
                    coordinate if axis < 2 or math.isnan(height) else 0.0
                )
    return anchor_count * len(OUTWARD_FACTORS)


@jit_inline
def _fill_intersections(table: Floats, lane: int, mode: Mode, guesses: Floats) -> int:
    anchors = allocate_stack_array(np.float64, MAX_ANCHORS, 3)
    values_m = allocate_stack_array(np.float64, MAX_ANCHORS)
    height = 0.0 if table[rows.Z_PRIOR, lane] > 0.0 else math.nan
    is_mixed = 0.0 < table[rows.ARRIVAL_COUNT, lane] < table[rows.COUNT, lane]
    guess_count = 0
    for is_arrival in range(1 + mode.has_offset):
        count = 0
        for i in range(int(table[rows.COUNT, lane])):
            row = get_first_row(i)
            if count < MAX_ANCHORS and (
                not mode.has_offset or table[row + rows.IS_ARRIVAL, lane] == is_arrival
            ):
                for axis in range(3):
                    anchors[count, axis] = table[row + rows.ANCHOR + axis, lane]
                values_m[count] = table[row + rows.VALUE, lane]
                count += 1
        output = guesses[:3].T[guess_count : guess_count + MAX_INTERSECTIONS // (1 + is_mixed)]
        if not is_arrival:
            guess_count += fill_initial_guesses(anchors[:count], values_m, height, output)
            continue
        guess_count += fill_hyperbolic_guesses(anchors[:count], values_m, height, output)
        guess_count += _fill_outward_guesses(anchors[:count], values_m, height, guesses[:3].T[guess_count:])
    return guess_count


@jit_helper
def _clamp_guesses(table: Floats, lane: int, guesses: Floats, count: int) -> bool:
    """Move the first `count` guesses into the region, and return whether any was outside."""
    lower = _broadcast_vector(table, rows.LOWER_BOUND, lane)
    upper = _broadcast_vector(table, rows.UPPER_BOUND, lane)
    plane = _broadcast_vector(table, rows.PLANE, lane)
    side = broadcast_double(table[rows.REQUIRED_SIDE, lane])
    _pad_guesses(guesses, count)
    is_any_outside = False
    for start in range(0, count, LANE_COUNT):
        position = load_guesses(guesses, start)
        clamped = clamp_position(position, lower, upper, plane, side)[0]
        for axis in range(3):
            is_any_outside |= is_any_lane(abs(clamped[axis] - position[axis]) > 0.0)
            store_lanes(guesses, axis, start, clamped[axis])
    return is_any_outside


@jit_inline
def _pad_guesses(guesses: Floats, count: int) -> None:
    for axis in range(3):
        store_lanes(guesses, axis, count, guesses[axis, 0])


@jit_inline
def _append_boundary_guesses(table: Floats, lane: int, guesses: Floats, count: int) -> int:
    """Append the region's corners and the intersections of ranges with its edges; return the new count."""
    dimensions = 2 if table[rows.Z_PRIOR, lane] > 0.0 else 3
    first_corner, corner_count = count, 1 << dimensions
    for corner in range(corner_count):
        for axis in range(3):
            guesses[axis, first_corner + corner] = UNBOUNDED_CORNER_M * (1.0 if corner >> axis & 1 else -1.0)
    count += corner_count
    _clamp_guesses(table, lane, guesses, count)
    for i in range(int(table[rows.COUNT, lane])):
        row = get_first_row(i)
        for corner in range(corner_count):
            index = first_corner + corner
            position = guesses[0, index], guesses[1, index], guesses[2, index]
            anchor = table[row, lane], table[row + 1, lane], table[row + 2, lane]
            excess_m2 = table[row + rows.VALUE, lane] ** 2 - compute_range(position, anchor) ** 2
            for axis in range(dimensions):  # each of an edge's two corners takes one intersection
                half_chord_m2 = excess_m2 + (position[axis] - anchor[axis]) ** 2
                value = anchor[axis] + (1.0 if corner >> axis & 1 else -1.0) * math.sqrt(half_chord_m2)
                opposite = guesses[axis, first_corner + (corner ^ 1 << axis)]
                if (value - position[axis]) * (value - opposite) < 0.0 and count < MAX_GUESSES - LANE_COUNT:
                    guesses[0, count], guesses[1, count], guesses[2, count] = position
                    guesses[axis, count] = value
                    count += 1
    return count


@jit_inline
def _estimate_offsets(table: Floats, lane: int, residuals: Floats, is_l1: bool) -> Lanes:
    """The offset that minimises the cost: minus the weighted mean or median of the arrivals' residuals."""
    count = int(table[rows.COUNT, lane])
    offset, min_cost = broadcast_double(0.0), broadcast_double(math.inf)
    total_weight, candidate_count = 1e-300, 0
    for i in range(count):
        weight = table[get_first_row(i) + rows.WEIGHT, lane] * table[get_first_row(i) + rows.IS_ARRIVAL, lane]
        candidate = load_lanes(residuals, i, 0)
        if not is_l1:
            offset, total_weight = offset - weight * candidate, total_weight + weight
        elif weight > 0.0 and candidate_count < MAX_MEDIAN_CANDIDATES:
            cost, candidate_count = broadcast_double(0.0), candidate_count + 1
            for j in range(count):
                row = get_first_row(j)
                weight = table[row + rows.WEIGHT, lane] * table[row + rows.IS_ARRIVAL, lane]
                cost += weight * abs(load_lanes(residuals, j, 0) - candidate)
            offset, min_cost = select(cost < min_cost, -candidate, offset), min(cost, min_cost)
    return offset if is_l1 else offset * (1.0 / total_weight)


@jit_inline
def _evaluate_guesses(
    table: Floats, lane: int, mode: Mode, tie_cost: float, guesses: Floats, guess_count: int
) -> None:
    residuals = allocate_stack_array(np.float64, MAX_MEASUREMENTS, LANE_COUNT)
    count, side = int(table[rows.COUNT, lane]), table[rows.PREFERRED_SIDE, lane]
    side_penalty = tie_cost * table[rows.TOTAL_WEIGHT, lane] / count
    _pad_guesses(guesses, guess_count)
    for start in range(0, guess_count, LANE_COUNT):
        position = load_guesses(guesses, start)
        for i in range(count):
            range_m = compute_range(position, _broadcast_vector(table, get_first_row(i) + rows.ANCHOR, lane))
            store_lanes(residuals, i, 0, range_m - table[get_first_row(i) + rows.VALUE, lane])
        cost = offset = broadcast_double(0.0)
        if mode.has_offset:
            offset = _estimate_offsets(table, lane, residuals, mode.is_l1)
        for i in range(count):
            row, residual = get_first_row(i), load_lanes(residuals, i, 0)
            if mode.has_offset:
                residual += table[row + rows.IS_ARRIVAL, lane] * offset
            if mode.has_log_residuals:
                residual = compute_log_residual(
                    residual, broadcast_double(table[row + rows.LOG_SCALE, lane])
                )[0]
            cost += table[row + rows.WEIGHT, lane] * (abs(residual) if mode.is_l1 else residual * residual)
        if side != 0.0:
            plane = _broadcast_vector(table, rows.PLANE, lane)
            cost += compute_side_penalty(
                position, plane, broadcast_double(side), broadcast_double(side_penalty)
            )
        store_lanes(guesses, OFFSET, start, offset)
        store_lanes(guesses, COST, start, cost)
        store_lanes(guesses, PRIORITY, start, cost)


@jit_helper
def fill_guesses(table: Floats, lane: int, mode: Mode, tie_cost: float, guesses: Floats) -> tuple[int, bool]:
    """Write the guesses of a column; return their number, and whether any had to be moved into the region."""
    count = _fill_intersections(table, lane, mode, guesses)
    is_clamped = mode.is_bounded and _clamp_guesses(table, lane, guesses, count)
    if is_clamped:
        count = _append_boundary_guesses(table, lane, guesses, count)
    _evaluate_guesses(table, lane, mode, tie_cost, guesses, count)
    return count, is_clamped
