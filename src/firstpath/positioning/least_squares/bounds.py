"""Steps within the bounds and on the required side of the anchors: an active-set method, by SIMD lane."""

import math

from firstpath.core.arrays import Floats
from firstpath.positioning.least_squares import lane_table as rows
from firstpath.positioning.least_squares.lane_table import (
    LaneVector,
    Mode,
    load_row,
    load_vector,
)
from firstpath.positioning.least_squares.normal_equations import (
    Matrix,
    State,
    add_scaled_state,
    solve_system,
)
from firstpath.utils.jit.decorators import jit_inline
from firstpath.utils.jit.simd import (
    Lanes,
    Mask,
    broadcast_double,
    is_any_lane,
    select,
)

BOUND_TOLERANCE_M = 1e-9


@jit_inline
def clamp_position(
    position: LaneVector, lower: LaneVector, upper: LaneVector, plane: LaneVector, side: Lanes
) -> tuple[LaneVector, Lanes, Lanes]:
    """Move a position into the bounds and to the required side; also return the limits of z there."""
    x, y = min(max(position[0], lower[0]), upper[0]), min(max(position[1], lower[1]), upper[1])
    plane_z = min(max(plane[0] * x + plane[1] * y + plane[2], lower[2]), upper[2])
    min_z, max_z = select(side > 0.0, plane_z, lower[2]), select(side < 0.0, plane_z, upper[2])
    return (x, y, min(max(position[2], min_z), max_z)), min_z, max_z


@jit_inline
def apply_bounded_step(table: Floats, state: State, step: State, mode: Mode) -> tuple[State, Lanes, Lanes]:
    """Stop at the first bound, since the rest of a step might ascend along it. Also return z's limits."""
    lower, upper = load_vector(table, rows.LOWER_BOUND), load_vector(table, rows.UPPER_BOUND)
    plane, side = load_vector(table, rows.PLANE), load_row(table, rows.REQUIRED_SIDE)
    _, min_z, max_z = clamp_position(state[:3], lower, upper, plane, side)
    fraction = broadcast_double(1.0)
    for axis in range(3):
        limit = select(step[axis] > 0.0, (upper[0], upper[1], max_z)[axis], (lower[0], lower[1], min_z)[axis])
        fraction = min(abs((limit - state[axis]) / step[axis]), fraction)
    state = add_scaled_state(state, step, fraction, mode)
    (x, y, z), min_z, max_z = clamp_position(state[:3], lower, upper, plane, side)
    return (x, y, z, state[3]), min_z, max_z


@jit_inline
def _is_blocked(direction: Lanes, value: Lanes, lower: Lanes, upper: Lanes) -> Mask:
    return select(direction > 0.0, upper - value, value - lower) <= BOUND_TOLERANCE_M


@jit_inline
def solve_bounded_step(
    table: Floats, state: State, min_z: Lanes, max_z: Lanes, hessian: Matrix, diagonal: State, descent: State,
    mode: Mode,
) -> State:  # fmt: skip
    """The Newton step with the coordinates fixed that it, or the gradient, would take across a bound."""
    lower, upper = load_vector(table, rows.LOWER_BOUND), load_vector(table, rows.UPPER_BOUND)
    x = select(_is_blocked(descent[0], state[0], lower[0], upper[0]), math.inf, diagonal[0])
    y = select(_is_blocked(descent[1], state[1], lower[1], upper[1]), math.inf, diagonal[1])
    z = select(_is_blocked(descent[2], state[2], min_z, max_z), math.inf, diagonal[2])
    while True:  # one more coordinate at a time: fixing two together can stall away from the minimum
        step = solve_system(hessian, (x, y, z, diagonal[3]), descent, mode)[0]
        fix_x = _is_blocked(step[0], state[0], lower[0], upper[0]) & (x < math.inf)
        fix_y = _is_blocked(step[1], state[1], lower[1], upper[1]) & (y < math.inf) & ~fix_x
        fix_z = _is_blocked(step[2], state[2], min_z, max_z) & (z < math.inf) & ~(fix_x | fix_y)
        if not is_any_lane(fix_x | fix_y | fix_z):
            return step
        x, y, z = select(fix_x, math.inf, x), select(fix_y, math.inf, y), select(fix_z, math.inf, z)
