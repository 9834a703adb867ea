"""The position that minimises a weighted l1 or l2 norm of residuals, globally, vectorised across rounds.

LANE_COUNT rounds at a time descend from a first estimate: the linear solution for l2, the best intersection
for l1. Most l2 minima then have a certificate. Every other round queues restarts from its most promising
intersections, and the queue descends whenever it has filled the lanes. A single round takes the same path.
"""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.fix_layout import HIGH, LOW, SIDE
from firstpath.positioning.least_squares import lane_table as rows
from firstpath.positioning.least_squares import restarts
from firstpath.positioning.least_squares.initial_guesses import (
    GUESS_ROWS,
    MAX_GUESSES,
    compute_side_penalty,
    fill_guesses,
)
from firstpath.positioning.least_squares.lane_table import (
    TABLE_ROWS,
    Mode,
    Problems,
    load_row,
    load_vector,
)
from firstpath.positioning.least_squares.squared_ranges import compute_certificates, store_linear_solutions
from firstpath.positioning.least_squares.trust_region import find_local_minima
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline, jit_kernel
from firstpath.utils.jit.simd import (
    LANE_COUNT,
    Lanes,
    broadcast_double,
    find_first_lane,
    get_lane,
    is_any_lane,
    select,
    store_lanes,
)

MAX_SUSPENDED = 4  # the queue is refilled once no more than this many descents are unfinished
_ALL_GUESS_ROWS = LANE_COUNT * GUESS_ROWS


class _Search(NamedTuple):
    """The settings and the outputs of a call."""

    mode: Mode
    tie_cost: float
    positions: Floats
    costs: Floats


@jit_inline
def _get_table_mode(table: Floats, mode: Mode) -> Mode:
    estimates_z = is_any_lane((load_row(table, rows.Z_PRIOR) == 0.0) & (load_row(table, rows.COUNT) > 0.0))
    return Mode(mode.is_l1, mode.has_log_residuals, mode.has_offset, mode.is_bounded, estimates_z)


@jit_inline
def _compute_side_penalties(table: Floats, tie_cost: float) -> Lanes:
    """The penalty of each finished descent."""
    penalty = tie_cost * load_row(table, rows.TOTAL_WEIGHT) / load_row(table, rows.COUNT)
    side = select(load_row(table, rows.ITERATION) < 0.0, load_row(table, rows.PREFERRED_SIDE), 0.0)
    return compute_side_penalty(
        load_vector(table, rows.POSITION), load_vector(table, rows.PLANE), side, penalty
    )


@jit_helper
def _advance_table(table: Floats, max_suspended: int, search: _Search) -> None:
    """Advance the descents of all columns, and output the minima that improve on their round's cost."""
    mode, tie_cost, positions, costs = search
    mode = _get_table_mode(table, mode)
    is_free = load_row(table, rows.ITERATION) < 0.0
    store_lanes(table, rows.COUNT, 0, select(is_free, 0.0, load_row(table, rows.COUNT)))
    find_local_minima(table, rows.pad_table(table), max_suspended, mode)
    if mode.estimates_z:
        store_lanes(
            table, rows.COST, 0, load_row(table, rows.COST) + _compute_side_penalties(table, tie_cost)
        )
    for lane in range(LANE_COUNT):
        if table[rows.ITERATION, lane] >= 0.0 or table[rows.COUNT, lane] == 0.0:
            continue
        round_index, cost = int(table[rows.ROUND, lane]), table[rows.COST, lane]
        x = table[rows.ORIGIN, lane] + table[rows.POSITION, lane]
        y = table[rows.ORIGIN + 1, lane] + table[rows.POSITION + 1, lane]
        # Ties are broken by position, since the order in which descents finish depends on the other rounds.
        if (cost, y, x) < (costs[round_index], positions[round_index, 1], positions[round_index, 0]):
            costs[round_index], positions[round_index, 0], positions[round_index, 1] = cost, x, y
            if positions.shape[1] == 3:
                positions[round_index, 2] = table[rows.ORIGIN + 2, lane] + table[rows.POSITION + 2, lane]


@jit_inline
def _enqueue_restarts(
    table: Floats,
    lane: int,
    guesses: Floats,
    guess_count: int,
    is_clamped: bool,
    queue: Floats,
    search: _Search,
) -> None:
    """Copy a column to free lanes of `queue`, with other starts and its minimum as their incumbent."""
    restart_count, max_cost_ratio = restarts.get_restart_limits(table, lane, search.mode, is_clamped)
    restarts.rank_guesses(table, lane, max_cost_ratio, guesses, guess_count)
    incumbent = table[rows.POSITION, lane], table[rows.POSITION + 1, lane], table[rows.POSITION + 2, lane]
    needs_mirror_image = restarts.reflect_to_preferred_side(table, lane)
    for _ in range(restart_count):
        index = restarts.find_best_guess(guesses, guess_count)
        if index < 0 and not needs_mirror_image:
            return
        if not is_any_lane(load_row(queue, rows.ITERATION) < 0.0):
            _advance_table(queue, MAX_SUSPENDED, search)
        free_lane = find_first_lane(load_row(queue, rows.ITERATION) < 0.0)
        rows.copy_column(table, lane, queue, free_lane)
        for axis in range(3):
            queue[rows.INCUMBENT + axis, free_lane] = incumbent[axis]
        queue[rows.INCUMBENT_COST, free_lane] = table[rows.COST, lane]
        if not needs_mirror_image:
            restarts.start_at_guess(guesses, guess_count, index, queue, free_lane, search.mode)
        rows.reset_descent(queue, free_lane)
        needs_mirror_image = False


@jit_inline
def _solve_table(table: Floats, count: int, has_weights: bool, queue: Floats, search: _Search) -> None:
    """Run the first descent of each column, and queue the restarts of those that need them."""
    mode, table_mode = search.mode, _get_table_mode(table, search.mode)
    all_guesses = allocate_stack_array(np.float64, _ALL_GUESS_ROWS, MAX_GUESSES)
    guess_counts, is_clamped = (
        allocate_stack_array(np.int64, LANE_COUNT),
        allocate_stack_array(np.bool_, LANE_COUNT),
    )
    if table_mode.estimates_z:
        store_linear_solutions(table, count, table_mode)
    elif mode.has_offset:
        store_linear_solutions(table, count, rows.PLANAR_L2_OFFSET)
    else:
        store_linear_solutions(table, count, rows.PLANAR_L2)
    if mode.is_l1:
        store_lanes(table, rows.POSITION, 0, math.nan)
    for lane in range(LANE_COUNT):
        guess_counts[lane] = -1
        if math.isnan(table[rows.POSITION, lane]) and table[rows.COUNT, lane] > 0.0:
            guesses = all_guesses[lane * GUESS_ROWS : (lane + 1) * GUESS_ROWS]
            guess_counts[lane], is_clamped[lane] = fill_guesses(table, lane, mode, search.tie_cost, guesses)
            index = restarts.find_best_guess(guesses, guess_counts[lane])
            if index >= 0:
                restarts.start_at_guess(guesses, guess_counts[lane], index, table, lane, mode)
            rows.reset_descent(table, lane)
    _advance_table(table, 0, search)

    certificates = broadcast_double(0.0)
    if not (mode.is_l1 or mode.has_log_residuals):
        certificates = compute_certificates(table, count, table_mode, has_weights)
    if table_mode.estimates_z:  # a penalized minimum may lose to its mirror image
        certificates = select(_compute_side_penalties(table, search.tie_cost) > 0.0, 0.0, certificates)
    for lane in range(LANE_COUNT):
        if not get_lane(certificates, lane) > 0.0 and table[rows.COST, lane] < math.inf:
            guesses = all_guesses[lane * GUESS_ROWS : (lane + 1) * GUESS_ROWS]
            if guess_counts[lane] < 0:
                guess_counts[lane], is_clamped[lane] = fill_guesses(
                    table, lane, mode, search.tie_cost, guesses
                )
            _enqueue_restarts(table, lane, guesses, guess_counts[lane], is_clamped[lane], queue, search)


@jit_kernel
def solve_rounds_by_norm(
    starts: Ints,
    anchors: Floats,
    heights: Floats,
    values_m: Floats,
    weights: Floats,
    is_arrival: Bools,
    log_scales_m: Floats,
    is_l1: bool,
    tie_m: float,
    solver_config: Floats,
    costs: Floats,
    start: int,
    stop: int,
    positions: Floats,
) -> None:
    """Fill rows `start` to `stop` of `positions` (rounds, d) and `costs` (rounds,).

    The first arguments are the fields of `Problems`. A round with too few measurements gets NaN. A minimum
    that is not on the preferred side of coplanar anchors is penalized by the cost of one residual of `tie_m`.
    """
    problems = Problems(starts, anchors, heights, values_m, weights, is_arrival, log_scales_m)
    is_bounded = solver_config[SIDE] != 0.0
    for axis in range(3):
        is_bounded |= (solver_config[LOW + axis] > -math.inf) | (solver_config[HIGH + axis] < math.inf)
    mode = Mode(is_l1, len(log_scales_m) > 0, len(is_arrival) > 0, is_bounded, False)
    search = _Search(mode, tie_m if is_l1 else tie_m * tie_m, positions, costs)
    table = allocate_stack_array(np.float64, TABLE_ROWS, LANE_COUNT)
    queue = allocate_stack_array(np.float64, TABLE_ROWS, LANE_COUNT)
    for row in range(rows.HEADER_ROWS):
        store_lanes(table, row, 0, math.nan)
        store_lanes(queue, row, 0, math.nan)
    store_lanes(table, rows.INCUMBENT_COST, 0, math.inf)
    store_lanes(queue, rows.ITERATION, 0, -1.0)
    for round_index in range(start, stop):
        costs[round_index] = math.inf
        for axis in range(positions.shape[1]):
            positions[round_index, axis] = math.nan

    for first_round in range(start, stop, LANE_COUNT):
        count = rows.load_rounds(problems, first_round, stop, table)
        for lane in range(LANE_COUNT):
            if table[rows.COUNT, lane] > 0.0 and (is_bounded or table[rows.Z_PRIOR, lane] == 0.0):
                rows.load_region(solver_config, table, lane)
        _solve_table(table, count, len(weights) > 0, queue, search)
    if is_any_lane(load_row(queue, rows.ITERATION) >= 0.0):
        _advance_table(queue, 0, search)
