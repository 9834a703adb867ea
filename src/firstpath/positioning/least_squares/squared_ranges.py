"""What follows from squaring the ranges: a linear first estimate, and a certificate of global optimality."""

import math

from firstpath.core.arrays import Floats
from firstpath.core.measurement_function import compute_range
from firstpath.positioning.least_squares import lane_table as rows
from firstpath.positioning.least_squares.lane_table import (
    Mode,
    get_first_row,
    load_row,
    load_vector,
    store_vector,
)
from firstpath.positioning.least_squares.normal_equations import (
    add_outer_product,
    add_scaled_state,
    compute_dot_product,
    solve_system,
)
from firstpath.utils.jit.decorators import jit_inline
from firstpath.utils.jit.simd import Lanes, broadcast_double, select, store_lanes

MIN_RELATIVE_PIVOT = 1e-4  # below this the anchors are collinear or coplanar
RESIDUAL_SCALE_2D_M, RESIDUAL_SCALE_3D_M = 0.5, 10.0  # these only limit the first step
MIN_SQUARED_RANGE_M2 = 4.0
MIN_WEIGHT = 1e-300  # padding has none
MIN_CERTIFICATE_PIVOT = 1e-6
MIN_FAR_FIELD_COST_RATIO = 4.0  # chosen on simulated layouts, for under 3 wrong minima in 10,000


@jit_inline
def store_linear_solutions(table: Floats, count: int, mode: Mode) -> None:
    """Write the least-squares solution of the squared ranges to POSITION and OFFSET, or NaN if it has none.

    Centred on their mean, the equations |p - a|² = (m - b)² are linear, and give p = p0 + b p1. For ranges
    b is 0. For arrival times the mean equation is a quadratic in b (Bancroft's method), which has a single
    root with positive ranges if |p1| < 1.
    """
    spatial = Mode(False, False, False, False, mode.estimates_z)
    weight_sum = constant_sum = value_sum = square_sum = zero = broadcast_double(0.0)
    anchor_sum = right = value_right = zero, zero, zero, zero
    moments = zero, zero, zero, zero, zero, zero, zero, zero, zero, zero
    for i in range(count):
        row = get_first_row(i)
        x, y, z = load_vector(table, row + rows.ANCHOR)
        value_m, weight = load_row(table, row + rows.VALUE), load_row(table, row + rows.WEIGHT)
        # Squaring a range multiplies its error by the range.
        if not mode.has_offset:
            weight /= value_m * value_m + MIN_SQUARED_RANGE_M2
        weight_sum += weight
        anchor, constant = (x, y, z, zero), 0.5 * weight * (x * x + y * y + z * z - value_m * value_m)
        constant_sum += constant
        anchor_sum = add_scaled_state(anchor_sum, anchor, weight, spatial)
        right = add_scaled_state(right, anchor, constant, spatial)
        moments = add_outer_product(moments, anchor, weight, spatial)
        if mode.has_offset:
            value_sum, square_sum = value_sum + weight * value_m, square_sum + weight * value_m * value_m
            value_right = add_scaled_state(value_right, anchor, weight * value_m, spatial)
    inverse_weight = 1.0 / weight_sum
    scatter = add_outer_product(moments, anchor_sum, -inverse_weight, spatial)
    right = add_scaled_state(right, anchor_sum, -constant_sum * inverse_weight, spatial)
    diagonal = zero, zero, load_row(table, rows.Z_PRIOR), zero
    position, min_pivot = solve_system(scatter, diagonal, right, spatial)
    is_solved, offset = min_pivot > MIN_RELATIVE_PIVOT * (scatter[0] + scatter[2]), zero
    if mode.has_offset:
        mean_value_m = value_sum * inverse_weight
        value_right = add_scaled_state(value_right, anchor_sum, -mean_value_m, spatial)
        slope = solve_system(scatter, diagonal, value_right, spatial)[0]
        centred = add_scaled_state(position, anchor_sum, -inverse_weight, spatial)
        quadratic = compute_dot_product(slope, slope, spatial) - 1.0
        linear = compute_dot_product(centred, slope, spatial) + mean_value_m
        constant = compute_dot_product(centred, position, spatial) + inverse_weight * (
            2.0 * constant_sum - compute_dot_product(anchor_sum, position, spatial)
        )
        arrival_count = load_row(table, rows.ARRIVAL_COUNT)
        root = (math.sqrt(linear * linear - quadratic * constant) - linear) / quadratic
        offset = select(arrival_count > 0.0, root, zero)
        position = add_scaled_state(position, slope, offset, spatial)
        is_unique = (quadratic < 0.0) & (arrival_count == load_row(table, rows.COUNT))
        is_solved = is_solved & (is_unique | (arrival_count == 0.0))
        # At infinity the arrival times are a plane wave: their linear regression, with a unit slope.
        residual_cost = (
            square_sum - value_sum * mean_value_m - compute_dot_product(slope, value_right, spatial)
        )
        slope_error = 1.0 - math.sqrt(quadratic + 1.0)
        far_field_cost = select(is_solved, residual_cost + min_pivot * slope_error * slope_error, zero)
        store_lanes(table, rows.FAR_FIELD_COST, 0, select(arrival_count > 0.0, far_field_cost, math.inf))
    store_vector(table, rows.POSITION, (select(is_solved, position[0], math.nan), position[1], position[2]))
    store_lanes(table, rows.OFFSET, 0, offset)
    scale_m = select(load_row(table, rows.Z_PRIOR) > 0.0, zero + RESIDUAL_SCALE_2D_M, RESIDUAL_SCALE_3D_M)
    store_lanes(table, rows.RESIDUAL_SCALE, 0, scale_m)


@jit_inline
def compute_certificates(table: Floats, count: int, mode: Mode, has_weights: bool) -> Lanes:
    """Return a number that is positive where the l2 minimum at POSITION is the only global one.

    With ranges r, and distances d here and d' a step v away, the cost rises by exactly
    |v|² Σ w (1 - r/d) + Σ w (r/d) (d' - d)². A point that is no worse has d' <= r + sqrt(cost / w), and
    d' - d = (|v|² + 2 v·(p - a)) / (d' + d), so the last sum is at least v'Sv, with S a weighted scatter of
    the anchors. The rise is positive for every v if S + Σ w (1 - r/d) I is positive definite.

    For arrival times this proves optimality only at the minimum's own offset. That no other offset is better
    is a heuristic: the cost must be several times lower than at infinity.
    """
    spatial = Mode(False, False, False, False, mode.estimates_z)
    position, cost = load_vector(table, rows.POSITION), load_row(table, rows.COST)
    max_residual_m = math.sqrt(cost)
    for i in range(count if has_weights else 0):
        weight = max(load_row(table, get_first_row(i) + rows.WEIGHT), MIN_WEIGHT)
        store_lanes(table, get_first_row(i) + rows.RESIDUAL, 0, math.sqrt(cost / weight))
    total_weight = shift = zero = broadcast_double(0.0)
    mean = zero, zero, zero, zero
    moments = zero, zero, zero, zero, zero, zero, zero, zero, zero, zero
    for i in range(count):
        row = get_first_row(i)
        anchor, weight = load_vector(table, row + rows.ANCHOR), load_row(table, row + rows.WEIGHT)
        distance_m, range_m = compute_range(position, anchor), load_row(table, row + rows.VALUE)
        if mode.has_offset:
            range_m -= load_row(table, row + rows.IS_ARRIVAL) * load_row(table, rows.OFFSET)
        range_m = max(range_m, 0.0)
        if has_weights:
            max_residual_m = load_row(table, row + rows.RESIDUAL)
        max_sum_m = distance_m + range_m + max_residual_m
        quotient = weight * range_m / (distance_m * max_sum_m * max_sum_m)
        shift += weight - quotient * max_sum_m * max_sum_m
        coefficients = anchor[0], anchor[1], anchor[2], zero
        total_weight += 4.0 * quotient
        mean = add_scaled_state(mean, coefficients, 4.0 * quotient, spatial)
        moments = add_outer_product(moments, coefficients, 4.0 * quotient, spatial)
    scatter = add_outer_product(moments, mean, -1.0 / total_weight, spatial)
    diagonal = shift, shift, shift + load_row(table, rows.Z_PRIOR), zero
    margin = solve_system(scatter, diagonal, mean, spatial)[1] - MIN_CERTIFICATE_PIVOT * total_weight
    if mode.has_offset:
        margin = min(load_row(table, rows.FAR_FIELD_COST) - MIN_FAR_FIELD_COST_RATIO * cost, margin)
    return margin
