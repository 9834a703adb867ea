"""The measurement update, one scalar at a time.

    link i       g_i = (1 + scale) |p - lag v - a_i| + path bias_i + antenna delay_i
    range        z = g_i + common bias + noise
    arrival      z = g_i + offset + noise
    difference   z = g_i - g_r + offset + noise

The noise is a Student-t, applied as a Gaussian whose variance grows with the innovation.
"""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.measurement_function import Vector, compute_range, linearize_range
from firstpath.error_models.range_likelihood import (
    MEASURED,
    STUDENT_T_DOF,
    STUDENT_T_PEAK,
    evaluate_student_t,
)
from firstpath.positioning.geometry import add_scaled, dot, multiply_symmetric
from firstpath.tracking.kernels.bias_prior import evaluate_prior, fit_prior, get_los_mode, get_los_variance
from firstpath.tracking.kernels.constants import ERRORS
from firstpath.tracking.kernels.kalman import apply_rank_one_update, project_state, reset_state
from firstpath.tracking.kernels.prediction import get_acceleration_psd
from firstpath.tracking.kernels.state import (
    COMMON_BIAS_STATE,
    FIRST_LINK_STATE,
    MANEUVER,
    MAX_STATES,
    MODE_COUNT,
    OFFSET_STATE,
    QUIET,
    RANGE,
    SCALE_STATE,
    TDOA,
    UNTRACKED,
    VELOCITY_STATE,
    Record,
    get_covariance,
    get_kind,
    get_mean,
    get_mean_vector,
    get_path_state,
    get_vector,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_compact

MIN_NOISE_VARIANCE = 0.01**2
MAX_NOISE_RATIO = 8.0  # to the LOS variance
CURVATURE_FRACTION = 0.25  # a second-order filter's is up to a half, but that error too is partly persistent
JUMP_MEAN_M, JUMP_VARIANCE, MAX_JUMP_M = 0.4, 1.0, 10.0
# Thresholds on the normalized innovation squared
JUMP_TEST_NIS, MAX_LEARNING_NIS, OUTLIER_NIS = 4.0, 9.0, 36.0


class Innovation(NamedTuple):
    """A measurement less the prediction of the mode that explains it best."""

    mode: int
    value_m: float
    variance: float
    density: float  # over both modes


# The rows of a table with a column for each mode. The first two leave out the linear error states.
RESIDUAL, NOISE_VARIANCE, INNOVATION, INNOVATION_VARIANCE, DENSITY, ROW_COUNT = range(6)


@jit_compact
def _add_link_terms(
    track: Record, epoch: Record, row: int, end: int, jacobian: Floats, table: Floats
) -> tuple[int, float]:
    """Add the anchor's link (`end` 0) or the reference's (1). Return its path state and white variance."""
    mean, covariance, likelihood = track.mean, track.covariance, epoch.likelihoods[row]
    anchor = get_vector(epoch.reference_anchors[row] if end else epoch.anchors[row])
    index, sign, lag_s = epoch.links[row, end], 1.0 - 2.0 * end, epoch.lags_s[row]
    distance_m, direction = linearize_range(get_vector(track.linearization_point), anchor)
    if index == UNTRACKED:
        path, error_m = FIRST_LINK_STATE, get_los_mode(likelihood)
        variance = ERRORS.path_fraction * get_los_variance(likelihood)
        if get_kind(epoch.reference_anchors[row, 0]) == RANGE:  # without a state, NLOS is judged row by row
            residual_m = likelihood[MEASURED] - compute_range(get_mean_vector(track, 0), anchor)
            residual_m -= get_mean(track, COMMON_BIAS_STATE)
            uncertainty = track.noise_variance + get_covariance(track, 0, 0) + get_covariance(track, 1, 1)
            fit = fit_prior(likelihood, residual_m, uncertainty, 1.0)
            error_m, variance = fit.prior_mean, fit.prior_variance
        variance += track.delay_fraction * get_los_variance(likelihood)
    else:
        link, path, error_m = track.links[index], get_path_state(index), 0.0
        variance = ERRORS.noise_fraction * link.los_variance
        variance += ERRORS.nlos_noise_fraction * link.fault_probability * link.prior_variance
        jacobian[path] += sign
        jacobian[path + 1] += sign
    jacobian[SCALE_STATE] += sign * distance_m
    for axis in range(3):
        jacobian[axis] += sign * direction[axis]
        jacobian[VELOCITY_STATE + axis] -= sign * lag_s * direction[axis]
    for mode in range(MODE_COUNT):
        velocity: Vector = mean[mode, 3], mean[mode, 4], mean[mode, 5]
        position = add_scaled(get_vector(mean[mode]), velocity, -lag_s)
        table[RESIDUAL, mode] -= sign * (compute_range(position, anchor) + error_m)
        # What the linearization leaves out: the sphere's curvature across the position's uncertainty.
        xx, yy, zz = covariance[mode, 0, 0], covariance[mode, 1, 1], covariance[mode, 2, 2]
        block = xx, covariance[mode, 0, 1], covariance[mode, 0, 2], yy, covariance[mode, 1, 2], zz
        across = abs(xx + yy + zz - dot(direction, multiply_symmetric(block, direction)))
        table[NOISE_VARIANCE, mode] += CURVATURE_FRACTION * across * across / (distance_m**2 + across)
    return path, track.noise_variance + variance


@jit_compact
def _compute_innovation(
    track: Record, jacobian: Floats, path: int, reference_path: int, table: Floats, columns: Floats
) -> Innovation:
    for mode in range(MODE_COUNT):
        variance, error_m = project_state(track, mode, jacobian, path, reference_path, columns[mode])
        table[INNOVATION, mode] = value_m = table[RESIDUAL, mode] - error_m
        table[INNOVATION_VARIANCE, mode] = variance = max(variance, 0.0) + table[NOISE_VARIANCE, mode]
        peak = track.mode_probability[mode] * STUDENT_T_PEAK / math.sqrt(variance)
        table[DENSITY, mode] = evaluate_student_t(peak, value_m * value_m / (STUDENT_T_DOF * variance))[0]
    best = QUIET if table[DENSITY, QUIET] > table[DENSITY, MANEUVER] else MANEUVER
    density = table[DENSITY, QUIET] + table[DENSITY, MANEUVER]
    return Innovation(best, table[INNOVATION, best], table[INNOVATION_VARIANCE, best], density)


@jit_compact
def _detect_jump(track: Record, epoch: Record, row: int, innovation: Innovation, columns: Floats) -> bool:
    """Test whether the path bias of one of a row's links has been drawn afresh, and if so reset it.

    It takes two unexpected measurements of a link in a row: a single one is more often an outlier.
    """
    jumped, max_score, mode = UNTRACKED, 0.5, innovation.mode
    for end in range(2):
        index, sign = epoch.links[row, end], 1.0 - 2.0 * end
        if index == UNTRACKED:
            continue
        link, state, probability = track.links[index], get_path_state(index), 0.0
        bias_m = track.mean[mode, state] + sign * innovation.value_m
        if innovation.value_m**2 > JUMP_TEST_NIS * innovation.variance and abs(bias_m) < MAX_JUMP_M:
            variance = (
                innovation.variance + track.covariance[mode, state, state] - 2.0 * sign * columns[mode, state]
            )
            los_density, nlos_density = evaluate_prior(link.likelihood, bias_m, max(variance, 0.0))
            prior = ERRORS.jump_probability + ERRORS.repeated_jump_probability * link.jump_probability
            density = prior * (los_density + nlos_density + ERRORS.gross_error_density)
            probability = density / (density + (1.0 - prior) * innovation.density)
        score, link.jump_probability = probability * min(2.0 * link.jump_probability, 1.0), probability
        if score > max_score:
            jumped, max_score = index, score
    if jumped == UNTRACKED:
        return False
    link = track.links[jumped]
    link.prior_mean, link.prior_variance, track.hypothesis_age_s = JUMP_MEAN_M, JUMP_VARIANCE, math.inf
    reset_state(track, get_path_state(jumped), JUMP_MEAN_M, JUMP_VARIANCE)
    return True


@jit_compact
def correct(track: Record, epoch: Record, row: int, uses_offset: bool) -> bool:
    """Update the modes, their probabilities and the noise level with a row. Return False for an outlier."""
    jacobian = allocate_stack_array(np.float64, MAX_STATES)
    columns = allocate_stack_array(np.float64, MODE_COUNT, MAX_STATES)
    table = allocate_stack_array(np.float64, ROW_COUNT, MODE_COUNT)
    kind, likelihood = get_kind(epoch.reference_anchors[row, 0]), epoch.likelihoods[row]
    for j in range(MAX_STATES):
        jacobian[j] = 0.0
    jacobian[COMMON_BIAS_STATE], jacobian[OFFSET_STATE] = kind == RANGE, uses_offset
    for mode in range(MODE_COUNT):
        table[RESIDUAL, mode] = likelihood[MEASURED]
        table[NOISE_VARIANCE, mode] = get_acceleration_psd(track, mode) * epoch.lags_s[row] ** 3 / 3.0
    path = reference_path = 0
    noise_variance = -track.noise_variance * (kind == TDOA and uses_offset)  # the offset holds that part
    for end in range(1 + (kind == TDOA)):
        reference_path, variance = _add_link_terms(track, epoch, row, end, jacobian, table)
        path, noise_variance = path if end else reference_path, noise_variance + variance
    for mode in range(MODE_COUNT):
        table[NOISE_VARIANCE, mode] += noise_variance

    innovation = _compute_innovation(track, jacobian, path, reference_path, table, columns)
    if _detect_jump(track, epoch, row, innovation, columns):
        innovation = _compute_innovation(track, jacobian, path, reference_path, table, columns)
    for mode in range(MODE_COUNT):
        density = table[DENSITY, mode] + ERRORS.outlier_density * track.mode_probability[mode]
        track.mode_probability[mode] = density / (innovation.density + ERRORS.outlier_density)
        value_m, variance = table[INNOVATION, mode], table[INNOVATION_VARIANCE, mode]
        dof = ERRORS.negative_dof if value_m < 0.0 and kind != TDOA else ERRORS.positive_dof
        precision = 1.0 / max(variance, (dof * variance + value_m * value_m) / (dof + 1.0))
        apply_rank_one_update(track, mode, columns[mode], value_m * precision, -precision)

    # Stochastic gradient ascent on the innovations' likelihood, in the logarithm of the noise variance.
    nis = innovation.value_m**2 / innovation.variance
    gradient = (min(nis, MAX_LEARNING_NIS) - 1.0) * noise_variance / innovation.variance
    variance = max(track.noise_variance * (1.0 + ERRORS.noise_gain * gradient), MIN_NOISE_VARIANCE)
    track.noise_variance = min(variance, MAX_NOISE_RATIO * get_los_variance(likelihood))
    if epoch.links[row, 0] != UNTRACKED:
        track.links[epoch.links[row, 0]].is_outlier = nis >= OUTLIER_NIS
    return nis < OUTLIER_NIS
