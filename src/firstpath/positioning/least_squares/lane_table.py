"""The solver's work array: LANE_COUNT independent problems, one in each column.

A row holds the same quantity of every problem, so one SIMD instruction serves them all, whatever the number
of anchors. The header rows are followed by FIELD_COUNT rows for each measurement. Coordinates are relative
to ORIGIN, since map coordinates would lose their digits when squared.
"""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.fix_layout import HIGH, LOW, SIDE
from firstpath.core.limits import MAX_ANCHORS
from firstpath.positioning.constraints import make_side_constraint
from firstpath.positioning.geometry import add_scaled, dot, fit_plane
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

type LaneVector = tuple[Lanes, Lanes, Lanes]

# Header rows. A vector takes three.
ROUND, COUNT, ARRIVAL_COUNT, TOTAL_WEIGHT = range(4)
Z_PRIOR = 4  # the precision of z: 0 if it is estimated, infinite if the height is given
ORIGIN, POSITION = 5, 8
OFFSET, COST, RESIDUAL_SCALE = 11, 12, 13  # at POSITION; OFFSET is common to the arrival times
INCUMBENT, INCUMBENT_COST = 14, 17  # the best minimum known before this descent
PLANE = 18  # the anchors' plane z = a x + b y + c
REQUIRED_SIDE, PREFERRED_SIDE = 21, 22  # of PLANE: +1 above, -1 below, 0 either
LOWER_BOUND, UPPER_BOUND = 23, 26
FAR_FIELD_COST = 29  # an estimate of the least l2 cost of arrival times at an infinite distance
ITERATION = 30  # 0 before a descent, and -1 after it
PROBLEM_ROWS = 31
STEP, SQUARED_LENGTH, SQUARED_RADIUS, SMOOTHING, SMOOTHED_COST = 31, 35, 36, 37, 38  # of a suspended descent
HEADER_ROWS = 39

# Rows of a measurement, from `get_first_row`. The last three are the state of an l1 descent.
ANCHOR, VALUE, WEIGHT, IS_ARRIVAL, LOG_SCALE, RESIDUAL, SLOPE, CURVATURE = 0, *range(3, 10)
FIELD_COUNT = 10
MAX_MEASUREMENTS = 2 * MAX_ANCHORS  # a range and an arrival time for each anchor
TABLE_ROWS = HEADER_ROWS + FIELD_COUNT * MAX_MEASUREMENTS


class Problems(NamedTuple):
    """A batch of rounds. Round k is rows ``starts[k]:starts[k + 1]`` of `values_m`.

    `anchors`, `weights` and `is_arrival` have an entry for each row, or for each row of one round if all
    rounds share them. An empty array stands for weights of 1, no arrival times, or plain residuals.
    """

    starts: Ints
    anchors: Floats  # (rows, 2 or 3)
    heights: Floats  # (rounds,); NaN to estimate z
    values_m: Floats
    weights: Floats
    is_arrival: Bools  # the value is a range plus an unknown offset common to its round
    log_scales_m: Floats  # (rows,)


class Mode(NamedTuple):
    """What any problem of a table needs. The solver skips the arithmetic of what none needs."""

    is_l1: bool
    has_log_residuals: bool
    has_offset: bool
    is_bounded: bool
    estimates_z: bool


# Constant modes give the commonest cases loops whose sums stay in registers.
PLANAR_L2, PLANAR_L1 = Mode(False, False, False, False, False), Mode(True, False, False, False, False)
PLANAR_L2_OFFSET, PLANAR_L1_OFFSET = PLANAR_L2._replace(has_offset=True), PLANAR_L1._replace(has_offset=True)


@jit_inline
def get_first_row(measurement: int) -> int:
    return HEADER_ROWS + FIELD_COUNT * measurement


@jit_inline
def load_row(table: Floats, row: int) -> Lanes:
    return load_lanes(table, row, 0)


@jit_inline
def load_vector(table: Floats, row: int) -> LaneVector:
    return load_lanes(table, row, 0), load_lanes(table, row + 1, 0), load_lanes(table, row + 2, 0)


@jit_inline
def store_vector(table: Floats, row: int, vector: LaneVector) -> None:
    store_lanes(table, row, 0, vector[0])
    store_lanes(table, row + 1, 0, vector[1])
    store_lanes(table, row + 2, 0, vector[2])


@jit_inline
def _copy_round(problems: Problems, round_index: int, table: Floats, lane: int) -> int:
    """Copy a round's usable measurements to a column, and return their number."""
    starts, anchors, _, values_m, weights, is_arrival, log_scales_m = problems
    start, column = starts[round_index], np.uint64(lane)  # unsigned indices need no test for wraparound
    anchor_start = start if len(anchors) == len(values_m) else 0
    count = 0
    for i in range(starts[round_index + 1] - start):
        row, anchor, target = np.uint64(start + i), np.uint64(anchor_start + i), get_first_row(count)
        x, y, z = anchors[anchor, 0], anchors[anchor, 1], anchors[anchor, 2] if anchors.shape[1] == 3 else 0.0
        weight = weights[row if len(weights) == len(values_m) else np.uint64(i)] if len(weights) else 1.0
        if not (weight > 0.0 and abs(values_m[row] + x + y + z) < math.inf):
            continue
        (
            table[np.uint64(target + ANCHOR), column],
            table[np.uint64(target + ANCHOR + 1), column],
            table[np.uint64(target + ANCHOR + 2), column],
        ) = x, y, z
        table[np.uint64(target + VALUE), column], table[np.uint64(target + WEIGHT), column] = (
            values_m[row],
            weight,
        )
        if len(is_arrival):
            table[np.uint64(target + IS_ARRIVAL), column] = is_arrival[
                row if len(is_arrival) == len(values_m) else np.uint64(i)
            ]
        if len(log_scales_m):
            table[np.uint64(target + LOG_SCALE), column] = log_scales_m[row]
        count += 1
    return count


@jit_inline
def load_rounds(problems: Problems, start: int, stop: int, table: Floats) -> int:
    """Fill the columns with rounds `start` to `stop`, and return the result of `pad_table`.

    COUNT is 0 for an unused column, and for a round with fewer usable measurements than unknowns.
    """
    for lane in range(LANE_COUNT):
        table[COUNT, lane] = table[Z_PRIOR, lane] = 0.0
        if start + lane < stop:
            table[COUNT, lane] = _copy_round(problems, start + lane, table, lane)
            table[ROUND, lane], table[Z_PRIOR, lane] = start + lane, problems.heights[start + lane]
    max_count, count, height = pad_table(table), load_row(table, COUNT), load_row(table, Z_PRIOR)
    x, y, z = load_vector(table, HEADER_ROWS + ANCHOR)
    has_height = abs(height) < math.inf
    origin = x, y, select(has_height, height, z)
    total_weight = arrival_count = first_arrival_m = zero = broadcast_double(0.0)
    for i in range(max_count):
        row = get_first_row(i)
        store_vector(table, row + ANCHOR, add_scaled(load_vector(table, row + ANCHOR), origin, -1.0))
        total_weight += load_row(table, row + WEIGHT)
        if len(problems.is_arrival):  # counted from the first, so that a large offset costs no precision
            is_arrival, value_m = load_row(table, row + IS_ARRIVAL), load_row(table, row + VALUE)
            first_arrival_m = select(arrival_count > 0.0, first_arrival_m, value_m)
            store_lanes(table, row + VALUE, 0, value_m - is_arrival * first_arrival_m)
            arrival_count += is_arrival
    unknown_count = select(has_height, zero + 2.0, 3.0) + min(arrival_count, 1.0)
    store_vector(table, COUNT, (select(count < unknown_count, zero, count), arrival_count, total_weight))
    store_vector(table, ORIGIN, origin)
    store_lanes(table, Z_PRIOR, 0, select(has_height, math.inf, zero))
    for row in (REQUIRED_SIDE, PREFERRED_SIDE, ITERATION):
        store_lanes(table, row, 0, zero)
    return max_count


@jit_helper
def load_region(solver_config: Floats, table: Floats, lane: int) -> None:
    """Write a column's bounds and side constraint."""
    for axis in range(3):
        table[LOWER_BOUND + axis, lane] = solver_config[LOW + axis] - table[ORIGIN + axis, lane]
        table[UPPER_BOUND + axis, lane] = solver_config[HIGH + axis] - table[ORIGIN + axis, lane]
        table[PLANE + axis, lane] = 0.0
    count, anchors = int(table[COUNT, lane]), allocate_stack_array(np.float64, MAX_MEASUREMENTS, 3)
    if table[Z_PRIOR, lane] > 0.0:
        table[LOWER_BOUND + 2, lane] = table[UPPER_BOUND + 2, lane] = 0.0
        return
    for i in range(count):
        for axis in range(3):
            anchors[i, axis] = table[get_first_row(i) + ANCHOR + axis, lane]
    centre, normal, thickness_m = fit_plane(anchors[:count])
    site_centre = centre[0], centre[1], centre[2] + table[ORIGIN + 2, lane]  # only its z matters
    _, normal, sign, is_given = make_side_constraint((site_centre, normal, thickness_m), solver_config[SIDE])
    if sign != 0.0:
        table[REQUIRED_SIDE if is_given else PREFERRED_SIDE, lane] = sign
        table[PLANE, lane], table[PLANE + 1, lane] = -normal[0] / normal[2], -normal[1] / normal[2]
        table[PLANE + 2, lane] = dot(normal, centre) / normal[2]


@jit_inline
def pad_table(table: Floats) -> int:
    """Give all columns the same number of measurements, by adding some of no weight; return that number."""
    max_count = int(table[COUNT, 0])
    if not is_any_lane(abs(load_row(table, COUNT) - max_count) > 0.0):
        return max_count
    for lane in range(LANE_COUNT):
        max_count = max(max_count, int(table[COUNT, lane]))
    for lane in range(LANE_COUNT):
        for i in range(int(table[COUNT, lane]), max_count):
            for field in range(FIELD_COUNT):
                table[get_first_row(i) + field, lane] = field == LOG_SCALE
    return max_count


@jit_inline
def copy_column(source: Floats, source_lane: int, target: Floats, target_lane: int) -> None:
    for row in range(PROBLEM_ROWS):
        target[row, target_lane] = source[row, source_lane]
    for i in range(int(source[COUNT, source_lane])):
        for field in range(LOG_SCALE + 1):
            target[get_first_row(i) + field, target_lane] = source[get_first_row(i) + field, source_lane]


@jit_inline
def reset_descent(table: Floats, lane: int) -> None:
    table[ITERATION, lane] = 0.0
    for i in range(int(table[COUNT, lane])):
        for field in range(RESIDUAL, FIELD_COUNT):
            table[get_first_row(i) + field, lane] = 0.0
