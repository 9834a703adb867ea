"""Descent to the nearest minimum of a weighted l1 or l2 norm of residuals, for every column of a table.

The residual of a measurement is |position - anchor| - value, plus the offset if it is an arrival time.
The method is Newton's, within a trust region. For l1, |e| is smoothed to sqrt(e² + s²), and s shrinks as the
search converges. Its curvature comes from a running estimate of each slope (the primal-dual Newton method of
Chan, Golub and Mulet), which stays useful when s is far smaller than a step.

No column's result depends on the other columns, so a round has the same solution alone and in any batch.
"""

import math

from firstpath.core.arrays import Floats
from firstpath.core.measurement_function import linearize_range
from firstpath.positioning.least_squares import lane_table as rows
from firstpath.positioning.least_squares.bounds import apply_bounded_step, solve_bounded_step
from firstpath.positioning.least_squares.lane_table import (
    Mode,
    get_first_row,
    load_row,
    load_vector,
    store_vector,
)
from firstpath.positioning.least_squares.normal_equations import (
    Matrix,
    State,
    add_outer_product,
    add_scaled_state,
    compute_dot_product,
    solve_system,
)
from firstpath.utils.jit.decorators import jit_helper, jit_inline
from firstpath.utils.jit.simd import (
    Lanes,
    Mask,
    broadcast_double,
    count_true_lanes,
    is_any_lane,
    select,
    store_lanes,
)

MIN_LOG_ARGUMENT = 0.1  # below this the log continues along its tangent, so that every position is feasible
STEP_TOLERANCE_M = 2e-3  # of l2; the error after a Newton step of this length is below its square
MIN_RADIUS_M = 1e-5
GROWTH, SHRINKAGE = 2.0, 0.3  # the trust radius after an accepted and a rejected step, in step lengths
INITIAL_SMOOTHING = 0.01  # relative to the mean residual; more would merge neighbouring minima
SMOOTHING_DECAY, MIN_SMOOTHING_M = 0.01, 1e-6
INITIAL_L1_RADIUS, INITIAL_L2_RADIUS = 0.5, 4.0  # in residuals; a long step may skip a kink of the l1 cost
# A descent that comes this near the incumbent, in smoothing widths (l1) or steps (l2), would only find it.
INCUMBENT_L1_DISTANCE, INCUMBENT_L2_DISTANCE = 3.0, 0.2
MAX_OFFSET_M = 1e4  # the cost of arrival times may decrease all the way to infinity
MAX_ITERATIONS = 100


@jit_inline
def compute_log_residual(residual_m: Lanes, log_scale_m: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return -log(1 - residual_m / log_scale_m), and its first two derivatives."""
    ratio = 1.0 - residual_m / log_scale_m
    clamped = max(ratio, MIN_LOG_ARGUMENT)
    first = 1.0 / (clamped * log_scale_m)
    second = select(ratio > MIN_LOG_ARGUMENT, first * first, 0.0)
    return (clamped - ratio) * (1.0 / MIN_LOG_ARGUMENT) - math.log(clamped), first, second


@jit_inline
def _load_state(table: Floats, row: int) -> State:
    x, y, z = load_vector(table, row)
    return x, y, z, load_row(table, row + 3)


@jit_inline
def _select_state(mask: Mask, if_true: State, if_false: State, mode: Mode) -> State:
    _, _, z, offset = if_false
    if mode.estimates_z:
        z = select(mask, if_true[2], z)
    if mode.has_offset:
        offset = select(mask, if_true[3], offset)
    return select(mask, if_true[0], if_false[0]), select(mask, if_true[1], if_false[1]), z, offset


@jit_inline
def _expand_cost(
    table: Floats, count: int, state: State, smoothing_m: Lanes, mode: Mode
) -> tuple[Lanes, Lanes, State, Matrix, Lanes]:
    """Return the cost, the smoothed cost, the negative gradient, and the Hessian as matrix + shift I.

    For l2, the derivatives are those of half the cost.
    """
    cost = smoothed_cost = shift = zero = broadcast_double(0.0)
    descent, hessian = (zero, zero, zero, zero), (zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)
    for i in range(count):
        row = get_first_row(i)
        range_m, unit = linearize_range(state[:3], load_vector(table, row + rows.ANCHOR))
        residual, weight = range_m - load_row(table, row + rows.VALUE), load_row(table, row + rows.WEIGHT)
        is_arrival = first_derivative = second_derivative = zero
        if mode.has_offset:
            is_arrival = load_row(table, row + rows.IS_ARRIVAL)
            residual += is_arrival * state[3]
        if mode.has_log_residuals:
            log_scale_m = load_row(table, row + rows.LOG_SCALE)
            residual, first_derivative, second_derivative = compute_log_residual(residual, log_scale_m)
        if mode.is_l1:
            square = residual * residual + smoothing_m * smoothing_m
            magnitude = math.sqrt(square)
            change = residual - load_row(table, row + rows.RESIDUAL)
            dual = load_row(table, row + rows.SLOPE) + load_row(table, row + rows.CURVATURE) * change
            inverse = magnitude * (1.0 / square)  # the division need not wait for the root
            slope = residual * inverse
            curvature = (1.0 - min(max(dual, -1.0), 1.0) * slope) * inverse
            store_vector(table, row + rows.RESIDUAL, (residual, slope, curvature))
            cost, smoothed_cost = cost + weight * abs(residual), smoothed_cost + weight * magnitude
            slope, curvature = weight * slope, weight * curvature
        else:
            slope, curvature = weight * residual, weight
            cost += slope * residual
        if mode.has_log_residuals:
            curvature = curvature * first_derivative * first_derivative + slope * second_derivative
            slope *= first_derivative
        # A range's own Hessian is (I - u u') / range, in the position only.
        transverse = slope * (1.0 / range_m)
        jacobian = unit[0], unit[1], unit[2], is_arrival
        descent = add_scaled_state(descent, jacobian, -slope, mode)
        position_block = add_outer_product(hessian, jacobian, curvature - transverse, mode)
        hessian = position_block[:6] + add_outer_product(hessian, jacobian, curvature, mode)[6:]
        shift += transverse
    return cost, smoothed_cost if mode.is_l1 else cost, descent, hessian, shift


@jit_inline
def _run_descents(table: Floats, count: int, max_suspended: int, mode: Mode) -> None:
    zero, one = broadcast_double(0.0), broadcast_double(1.0)
    no_step, iteration = (zero, zero, zero, zero), load_row(table, rows.ITERATION)
    is_new, scale_m = iteration == 0.0, load_row(table, rows.RESIDUAL_SCALE)
    initial_radius_m = (INITIAL_L1_RADIUS if mode.is_l1 else INITIAL_L2_RADIUS) * scale_m + 2.0 * MIN_RADIUS_M
    state = _load_state(table, rows.POSITION)
    step = _select_state(
        is_new, no_step, _load_state(table, rows.STEP), Mode(False, False, True, False, True)
    )
    length_m2, radius_m2, smoothing_m = load_vector(table, rows.SQUARED_LENGTH)
    length_m2 = select(is_new, zero, length_m2)
    radius_m2 = select(is_new, initial_radius_m * initial_radius_m, radius_m2)
    smoothing_m = select(is_new, max(INITIAL_SMOOTHING * scale_m, MIN_SMOOTHING_M), smoothing_m)
    cost = select(is_new, math.inf, load_row(table, rows.COST))
    smoothed_cost = select(is_new, math.inf, load_row(table, rows.SMOOTHED_COST))
    is_active = (load_row(table, rows.COUNT) > 0.0) & (abs(state[0]) < math.inf)
    has_incumbent = is_any_lane(load_row(table, rows.INCUMBENT_COST) < math.inf)
    while True:
        trial, min_z, max_z = add_scaled_state(state, step, one, mode), zero, zero
        if mode.is_bounded:
            trial, min_z, max_z = apply_bounded_step(table, state, step, mode)
        trial_cost, trial_smoothed_cost, descent, hessian, shift = _expand_cost(
            table, count, trial, smoothing_m, mode
        )
        diagonal = shift, shift, shift + load_row(table, rows.Z_PRIOR), zero
        if mode.is_bounded:
            newton_step = solve_bounded_step(table, trial, min_z, max_z, hessian, diagonal, descent, mode)
        else:
            newton_step = solve_system(hessian, diagonal, descent, mode)[0]

        is_accepted = is_active & (trial_smoothed_cost <= (smoothed_cost if mode.is_l1 else cost))
        state, cost = _select_state(is_accepted, trial, state, mode), select(is_accepted, trial_cost, cost)
        step = _select_state(is_accepted, newton_step, step, mode)
        radius_m2 = select(is_accepted, max(radius_m2, GROWTH**2 * length_m2), SHRINKAGE**2 * length_m2)
        length_m2 = compute_dot_product(step, step, mode)
        if is_any_lane(is_active & (length_m2 > radius_m2)):
            step = add_scaled_state(no_step, step, math.sqrt(min(radius_m2 / length_m2, 1.0)), mode)
            length_m2 = min(length_m2, radius_m2)
        end = add_scaled_state(state, step, one, mode)

        if mode.is_l1:
            smoothed_cost = min(trial_smoothed_cost, smoothed_cost)
            is_stage_done = length_m2 < smoothing_m * smoothing_m
            is_done = is_active & is_stage_done & (smoothing_m <= MIN_SMOOTHING_M)
            # Less smoothing lowers the cost by less than this smoothing adds to it.
            lower_bound = select(is_stage_done, 2.0 * cost - smoothed_cost, zero)
            min_separation_m2 = INCUMBENT_L1_DISTANCE**2 * smoothing_m * smoothing_m
            radius_m2 = select(is_stage_done, max(radius_m2, 16.0 * smoothing_m * smoothing_m), radius_m2)
            smoothed_cost = select(is_stage_done, math.inf, smoothed_cost)
            smoothing_m = select(
                is_stage_done, max(SMOOTHING_DECAY * smoothing_m, MIN_SMOOTHING_M), smoothing_m
            )
        else:
            is_done = is_accepted & (length_m2 < min(radius_m2, STEP_TOLERANCE_M**2))
            cost -= select(
                is_done, compute_dot_product(descent, step, mode), zero
            )  # the last step's predicted gain
            is_done = is_done | (is_active & (radius_m2 < MIN_RADIUS_M**2))
            lower_bound, min_separation_m2 = zero, INCUMBENT_L2_DISTANCE**2 * length_m2
        state = _select_state(is_done, end, state, mode)
        if mode.has_offset:
            is_done = is_done | (abs(state[3]) > MAX_OFFSET_M)
        if has_incumbent:
            x, y, z = load_vector(table, rows.INCUMBENT)
            separation = end[0] - x, end[1] - y, end[2] - z, zero
            is_pruned = compute_dot_product(separation, separation, mode) < min_separation_m2
            is_pruned = is_active & (is_pruned | (lower_bound > load_row(table, rows.INCUMBENT_COST)))
            cost, is_done = select(is_pruned, math.inf, cost), is_done | is_pruned
        iteration += 1.0
        is_active = is_active & ~is_done & (iteration < MAX_ITERATIONS)
        if count_true_lanes(is_active) <= max_suspended:
            break
    if mode.is_bounded:
        state = apply_bounded_step(table, state, no_step, mode)[0]
    store_vector(table, rows.POSITION, state[:3])
    store_lanes(table, rows.OFFSET, 0, state[3])
    store_lanes(table, rows.COST, 0, max(cost, 0.0))
    store_lanes(table, rows.ITERATION, 0, select(is_active, iteration, -1.0))
    if max_suspended:
        store_vector(table, rows.STEP, step[:3])
        store_lanes(table, rows.STEP + 3, 0, step[3])
        store_vector(table, rows.SQUARED_LENGTH, (length_m2, radius_m2, smoothing_m))
        store_lanes(table, rows.SMOOTHED_COST, 0, smoothed_cost)


@jit_helper
def find_local_minima(table: Floats, count: int, max_suspended: int, mode: Mode) -> None:
    """Move POSITION and OFFSET of each column to the minimum below them, and write its COST.

    `count` is the result of `pad_table`. COST is infinite if the column is empty, if POSITION is NaN, or if
    the descent was pruned because it could not improve on the incumbent. The call returns once at most
    `max_suspended` descents are unfinished; the next call resumes them.
    """
    if mode.has_log_residuals or mode.is_bounded or mode.estimates_z:
        _run_descents(table, count, max_suspended, mode)
    elif mode.is_l1 and mode.has_offset:
        _run_descents(table, count, max_suspended, rows.PLANAR_L1_OFFSET)
    elif mode.is_l1:
        _run_descents(table, count, max_suspended, rows.PLANAR_L1)
    elif mode.has_offset:
        _run_descents(table, count, max_suspended, rows.PLANAR_L2_OFFSET)
    else:
        _run_descents(table, count, max_suspended, rows.PLANAR_L2)
