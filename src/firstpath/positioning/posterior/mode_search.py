"""The modes of the posterior, by reweighted Gauss-Newton from one initial state in each SIMD lane.

Each term contributes w J J' to the curvature and w r J to the gradient, where J is its Jacobian, r its
residual, and w the Student-t weight averaged over its components by their responsibilities.
"""

import math

import numpy as np

from firstpath.core.arrays import Array
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import linearize_range
from firstpath.error_models.range_likelihood import OUTLIER_DENSITY, STUDENT_T_DOF, evaluate_student_t
from firstpath.positioning.posterior.likelihood import (
    LOG_DENSITY,
    State,
    evaluate_term_component,
    load_states,
    store_states,
)
from firstpath.positioning.posterior.terms import (
    ANCHOR,
    IS_DIFFERENCE,
    LOS,
    MILD_NLOS,
    OFFSET_GAIN,
    REFERENCE,
    SEVERE_NLOS,
    RoundModel,
    get_term_component,
    get_term_vector,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline
from firstpath.utils.jit.simd import (
    LANE_COUNT,
    Lanes,
    broadcast,
    get_lane_indices,
    load_lanes,
    select,
    store_lanes,
)

# Further rows of the table of modes. The curvature is L R R L', with L unit lower triangular and R diagonal.
L_YX, L_ZX, L_ZY, L_BX, L_BY, L_BZ, R_X, R_Y, R_Z, R_B, MODE_WEIGHT = range(LOG_DENSITY + 1, LOG_DENSITY + 12)
MODE_SIZE = MODE_WEIGHT + 1

# One lane anneals from a widened LOS component, and finds a mode on which all terms agree roughly.
# The last one stays widened: it is no mode, but a proposal that covers the posterior's tails.
ANNEALED_LANE, WIDE_LANE = LANE_COUNT - 2, LANE_COUNT - 1
INITIAL_ANNEALING_FACTOR, ANNEALING_RATE, WIDE_ANNEALING_FACTOR = 1 / 64, 4.0, 1 / 32

ITERATIONS = 4
EXTRA_ITERATIONS = 2
MAX_STEP_M = 2.0
MIN_CURVATURE = 0.02  # per square metre: a direction that no term observes still has a finite width
BOUND_CURVATURE = 1e8

_WEIGHT_PER_PRECISION = STUDENT_T_DOF + 1.0
# Columns of the work table, which has a row for each term. Three short loops pipeline better than one.
_PREDICTED, _UX, _UY, _UZ, _INVERSE_RANGE, _DENSITY, _WEIGHT, _WEIGHTED_RESIDUAL, _WORK_COLUMNS = range(
    0, 9 * LANE_COUNT, LANE_COUNT
)


@jit_inline
def _linearize_bias_prior(model: RoundModel, offset: Lanes, annealing_factor: Lanes) -> Lanes:
    """Return the prior's weight on the offset. Widened lanes ignore the narrow component, to get past it."""
    wide, wide_falloff = evaluate_student_t(1.0, model.wide_bias_precision * offset * offset)
    narrow_peak = select(annealing_factor < 1.0, 0.0, model.narrow_bias_peak)
    narrow, narrow_falloff = evaluate_student_t(narrow_peak, model.narrow_bias_precision * offset * offset)
    weight = (
        wide * wide_falloff * model.wide_bias_precision
        + narrow * narrow_falloff * model.narrow_bias_precision
    )
    return _WEIGHT_PER_PRECISION * weight / (wide + narrow + 1e-30)


@jit_inline
def _compute_bound_curvature(value: Lanes, gradient: Lanes, low: float, high: float) -> Lanes:
    """Return a curvature that holds a coordinate on a bound against which the gradient pushes it."""
    is_active = ((value <= low) & (gradient > 0.0)) | ((value >= high) & (gradient < 0.0))
    return select(is_active, BOUND_CURVATURE, 0.0)


@jit_inline
def _linearize_terms(terms: Array, model: RoundModel, state: State, work: Array) -> None:
    """Write each term's predicted value and Jacobian u, and the inverse of a range."""
    x, y, z, offset = state
    for i in range(model.term_count):
        range_m, (ux, uy, uz) = linearize_range((x, y, z), get_term_vector(terms, ANCHOR, i))
        predicted_m, inverse_range = range_m + offset * terms[OFFSET_GAIN, i], 1.0 / range_m
        if terms[IS_DIFFERENCE, i]:
            range_m, (vx, vy, vz) = linearize_range((x, y, z), get_term_vector(terms, REFERENCE, i))
            ux, uy, uz = ux - vx, uy - vy, uz - vz
            predicted_m, inverse_range = predicted_m - range_m, broadcast(0.0)
        store_lanes(work, i, _PREDICTED, predicted_m)
        store_lanes(work, i, _UX, ux)
        store_lanes(work, i, _UY, uy)
        store_lanes(work, i, _UZ, uz)
        store_lanes(work, i, _INVERSE_RANGE, inverse_range)


@jit_inline
def _weight_terms(terms: Array, model: RoundModel, annealing_factor: Lanes, work: Array) -> None:
    """Write each term's density, and its weight and weighted residual before normalization by that."""
    for i in range(model.term_count):
        predicted_m = load_lanes(work, i, _PREDICTED)
        los = evaluate_term_component(get_term_component(terms, LOS, i), predicted_m, annealing_factor)
        mild = evaluate_term_component(get_term_component(terms, MILD_NLOS, i), predicted_m, 1.0)
        severe = evaluate_term_component(get_term_component(terms, SEVERE_NLOS, i), predicted_m, 1.0)
        store_lanes(work, i, _DENSITY, los[0] + mild[0] + severe[0] + OUTLIER_DENSITY)
        store_lanes(work, i, _WEIGHT, los[1] + mild[1] + severe[1])
        store_lanes(work, i, _WEIGHTED_RESIDUAL, los[1] * los[2] + mild[1] * mild[2] + severe[1] * severe[2])


@jit_helper
def find_modes(terms: Array, model: RoundModel, box: Array, is_bounded: bool, modes: Array) -> None:
    """Move the states in `modes` to local maxima within `box`, and write the curvature's factors there."""
    x, y, z, offset = load_states(modes, 0)
    work = allocate_stack_array(np.float32, MAX_ANCHORS, _WORK_COLUMNS)
    lanes, zero = get_lane_indices(), broadcast(0.0)
    annealing_factor = select(lanes >= ANNEALED_LANE, INITIAL_ANNEALING_FACTOR, 1.0)
    final_factor = select(lanes == WIDE_LANE, WIDE_ANNEALING_FACTOR, 1.0)
    for remaining in range(
        ITERATIONS + EXTRA_ITERATIONS * (model.estimates_z + model.has_offset) - 1, -1, -1
    ):
        xx = xy = xz = xb = yy = yz = yb = zz = zb = bb = gx = gy = gz = gb = isotropic = zero
        _linearize_terms(terms, model, (x, y, z, offset), work)
        _weight_terms(terms, model, annealing_factor, work)
        for i in range(model.term_count):
            ux, uy, uz = load_lanes(work, i, _UX), load_lanes(work, i, _UY), load_lanes(work, i, _UZ)
            gain, inverse_range = terms[OFFSET_GAIN, i], load_lanes(work, i, _INVERSE_RANGE)
            normalizer = _WEIGHT_PER_PRECISION / load_lanes(work, i, _DENSITY)
            weight = load_lanes(work, i, _WEIGHT) * normalizer
            weighted_residual = load_lanes(work, i, _WEIGHTED_RESIDUAL) * normalizer
            wx, wy = weight * ux, weight * uy
            xx, xy, yy = xx + wx * ux, xy + wx * uy, yy + wy * uy
            gx, gy = gx + weighted_residual * ux, gy + weighted_residual * uy
            isotropic += weighted_residual * inverse_range  # in the spheres' plane, all the curvature
            if model.estimates_z:
                xz, yz, zz, gz = (
                    xz + wx * uz,
                    yz + wy * uz,
                    zz + weight * uz * uz,
                    gz + weighted_residual * uz,
                )
            if model.has_offset and gain:
                xb, yb, bb, gb = xb + wx, yb + wy, bb + weight, gb + weighted_residual
                zb += weight * uz if model.estimates_z else zero

        extra_x = extra_y = extra_z = max(isotropic, 0.0) + MIN_CURVATURE
        step_limit_m = broadcast(MAX_STEP_M)
        if is_bounded:
            bound_x = _compute_bound_curvature(x, gx, box[0], box[3])
            bound_y = _compute_bound_curvature(y, gy, box[1], box[4])
            bound_z = _compute_bound_curvature(z, gz, box[2], box[5])
            if remaining:
                extra_x, extra_y, extra_z = extra_x + bound_x, extra_y + bound_y, extra_z + bound_z
            else:  # the last curvature is the proposal's, which bounds must not narrow
                step_limit_m = select(bound_x + bound_y + bound_z > 0.0, 0.0, step_limit_m)

        # Factor the curvature as L D L', and solve for the step.
        d_x = xx + extra_x
        l_yx, l_zx, l_bx = xy / d_x, xz / d_x, xb / d_x
        d_y = max(yy - l_yx * xy, 0.0) + extra_y
        yz, yb, gy = yz - l_zx * xy, yb - l_bx * xy, gy - l_yx * gx
        l_zy, l_by, l_bz, step_z, step_b = yz / d_y, yb / d_y, zero, zero, zero
        d_z = d_b = broadcast(1.0)
        if model.estimates_z:
            d_z = max(zz - l_zx * xz - l_zy * yz, 0.0) + extra_z
            zb, gz = zb - l_bx * xz - l_by * yz, gz - l_zx * gx - l_zy * gy
            l_bz, step_z = zb / d_z, gz / d_z
        if model.has_offset:
            prior_weight = (
                zero if model.has_clock_offset else _linearize_bias_prior(model, offset, annealing_factor)
            )
            d_b = max(bb - l_bx * xb - l_by * yb - l_bz * zb, 0.0) + prior_weight + MIN_CURVATURE
            step_b = (gb + prior_weight * offset - l_bx * gx - l_by * gy - l_bz * gz) / d_b
            step_z -= l_bz * step_b
        step_y = gy / d_y - l_zy * step_z - l_by * step_b
        step_x = gx / d_x - l_yx * step_y - l_zx * step_z - l_bx * step_b
        step_length_m = max(max(abs(step_x), abs(step_y)), max(abs(step_z), MAX_STEP_M))
        step_scale = step_limit_m / step_length_m
        x, y, z = x - step_scale * step_x, y - step_scale * step_y, z - step_scale * step_z
        offset -= step_scale * step_b
        if is_bounded:
            x, y, z = min(max(x, box[0]), box[3]), min(max(y, box[1]), box[4]), min(max(z, box[2]), box[5])
        annealing_factor = min(annealing_factor * ANNEALING_RATE, final_factor)

        if not remaining:
            for row, factor in enumerate((l_yx, l_zx, l_zy, l_bx, l_by, l_bz)):
                store_lanes(modes, L_YX + row, 0, factor)
            for row, diagonal in enumerate((d_x, d_y, d_z, d_b)):
                store_lanes(modes, R_X + row, 0, math.sqrt(diagonal))
    store_states(modes, 0, (x, y, z, offset))


@jit_inline
def compute_squared_mahalanobis(modes: Array, lane: int, state: State, is_planar: bool) -> Lanes:
    """Return the squared distance of states from the mode in `lane`, in that mode's standard deviations."""
    dx, dy = state[0] - modes[0, lane], state[1] - modes[1, lane]
    if is_planar:  # a shortcut for when neither z nor the offset varies
        u, v = modes[R_X, lane] * (dx + modes[L_YX, lane] * dy), modes[R_Y, lane] * dy
        return u * u + v * v
    dz, db = state[2] - modes[2, lane], state[3] - modes[3, lane]
    u = modes[R_X, lane] * (dx + modes[L_YX, lane] * dy + modes[L_ZX, lane] * dz + modes[L_BX, lane] * db)
    v = modes[R_Y, lane] * (dy + modes[L_ZY, lane] * dz + modes[L_BY, lane] * db)
    w, b = modes[R_Z, lane] * (dz + modes[L_BZ, lane] * db), modes[R_B, lane] * db
    return u * u + v * v + w * w + b * b
