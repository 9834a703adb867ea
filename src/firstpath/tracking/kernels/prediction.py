"""The prediction step of the interacting multiple model (IMM) filter.

Position and velocity follow a constant-velocity model with white acceleration, whose power spectral density
(PSD) differs between the two modes. Every error state is a Gauss-Markov process:

    x' = m + rho (x - m) + w,    var(w) = (1 - rho²) s²,    rho = 1 / (1 + dt / time + distance / length)
"""

import math

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.positioning.geometry import dot
from firstpath.tracking.kernels.constants import ERRORS, MOTION
from firstpath.tracking.kernels.kalman import TINY, mix_modes
from firstpath.tracking.kernels.state import (
    COMMON_BIAS,
    COMMON_BIAS_STATE,
    MANEUVER,
    MAX_STATES,
    MODE_COUNT,
    QUIET,
    SCALE_STATE,
    VELOCITY_STATE,
    Record,
    count_states,
    get_mean,
    get_mean_vector,
    get_path_state,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_compact, jit_inline

CORRELATION, MEAN, VARIANCE = range(3)  # the rows of a table of Gauss-Markov processes: rho, m and s²
MAX_ADAPTATION_STEP_S = 0.25  # one epoch is limited evidence, however long the gap before it


@jit_inline
def get_acceleration_psd(track: Record, mode: int) -> float:
    return float(track.maneuver_psd if mode else track.acceleration_psd)


@jit_compact
def move_linearization_point(track: Record) -> float:
    """Keep the point within a deadband of the estimate, and return how far it moved, in metres.

    Jacobians at an estimate that jitters would make the biases of a resting tag seem observable.
    """
    point = track.linearization_point
    dx, dy, dz = get_mean(track, 0) - point[0], get_mean(track, 1) - point[1], get_mean(track, 2) - point[2]
    fraction = max(1.0 - MOTION.horizontal_deadband_m / math.sqrt(dx * dx + dy * dy + TINY), 0.0)
    deadband_m = MOTION.vertical_deadband_m * track.estimates_z
    dx, dy, dz = fraction * dx, fraction * dy, dz - min(max(dz, -deadband_m), deadband_m)
    point[0] += dx
    point[1] += dy
    point[2] += dz
    return math.sqrt(dx * dx + dy * dy + dz * dz)


@jit_inline
def _adapt_acceleration_psd(track: Record, elapsed_s: float) -> None:
    """Scale both modes up while the maneuver mode is more probable than a priori, and down otherwise."""
    prior = MOTION.maneuver_start_hz / (MOTION.maneuver_start_hz + MOTION.maneuver_end_hz)
    excess = track.mode_probability[MANEUVER] - prior
    rate_hz = MOTION.psd_rise_hz if excess > 0.0 else MOTION.psd_fall_hz / prior
    psd = track.acceleration_psd * math.exp(rate_hz * excess * min(elapsed_s, MAX_ADAPTATION_STEP_S))
    velocity = get_mean_vector(track, VELOCITY_STATE)
    squared_speed = dot(velocity, velocity)
    # The floors are for brief maneuvers, which measurements that are seconds apart cannot follow anyway.
    floor_factor = 1.0 / max(track.revisit_interval_s, 1.0) ** 2
    psd, turn_psd = (
        max(psd, floor_factor * max(MOTION.min_psd, MOTION.drift_rate_hz * squared_speed)),
        floor_factor * MOTION.turn_rate_hz * squared_speed,
    )
    track.acceleration_psd = min(psd, track.max_psd / math.sqrt(MOTION.psd_ratio))
    track.maneuver_psd = min(max(MOTION.psd_ratio * psd, turn_psd), track.max_psd)
    track.vertical_velocity_variance += (
        (velocity[2] ** 2 - track.vertical_velocity_variance)
        * elapsed_s
        / (elapsed_s + MOTION.vertical_time_s)
    )


@jit_inline
def _switch_modes(track: Record, elapsed_s: float) -> tuple[float, float]:
    """Propagate the mode probabilities. Return the fraction of each mode that came from the other."""
    probability = track.mode_probability
    switching_s = elapsed_s / (1.0 + (MOTION.maneuver_start_hz + MOTION.maneuver_end_hz) * elapsed_s)
    to_maneuver = probability[QUIET] * MOTION.maneuver_start_hz * switching_s
    to_quiet = probability[MANEUVER] * MOTION.maneuver_end_hz * switching_s
    probability[QUIET] += to_quiet - to_maneuver
    probability[MANEUVER] += to_maneuver - to_quiet
    return to_quiet / (probability[QUIET] + TINY), to_maneuver / (probability[MANEUVER] + TINY)


@jit_inline
def _set_process(table: Floats, state: int, correlation: float, mean: float, variance: float) -> None:
    table[CORRELATION, state], table[MEAN, state], table[VARIANCE, state] = correlation, mean, variance


@jit_compact
def _fill_processes(track: Record, elapsed_s: float, table: Floats) -> None:
    for state in range(count_states(track) + 3 & -4):
        _set_process(table, state, 1.0, 0.0, 0.0)
    # In the anchors' plane no range observes z, which must not run away meanwhile.
    table[CORRELATION, VELOCITY_STATE + 2] = 1.0 / (1.0 + elapsed_s / MOTION.vertical_time_s)
    z_variance = max(track.covariance[QUIET, 2, 2], track.covariance[MANEUVER, 2, 2])
    if z_variance > MOTION.max_z_std_m**2:
        _set_process(table, 2, MOTION.max_z_std_m / math.sqrt(z_variance), get_mean(track, 2), 0.0)

    slow, common = 1.0 / (1.0 + elapsed_s / ERRORS.delay_time_s), track.links[COMMON_BIAS]
    _set_process(table, COMMON_BIAS_STATE, slow, common.prior_mean, common.prior_variance)
    _set_process(table, SCALE_STATE, slow, 0.0, ERRORS.scale_std**2)
    for index in range(track.link_count):
        link, state = track.links[index], get_path_state(index)
        length_m = ERRORS.los_length_m + link.fault_probability * (ERRORS.nlos_length_m - ERRORS.los_length_m)
        correlation = 1.0 / (1.0 + elapsed_s / ERRORS.path_time_s + track.travelled_m / length_m)
        _set_process(table, state, correlation, link.prior_mean, link.prior_variance)
        _set_process(table, state + 1, slow, 0.0, track.delay_fraction * link.los_variance)


@jit_compact
def _propagate_motion(track: Record, mode: int, elapsed_s: float) -> None:
    """Apply the constant-velocity model to one mode.

    The PSD has a fading-memory term, proportional to the horizontal covariance if that is elongated.
    Where the geometry is weak, the filter would otherwise infer the position from a straight path.
    """
    covariance, state_count, axis_count = track.covariance, count_states(track), 2 + track.estimates_z
    variance = covariance[mode, 0, 0] + covariance[mode, 1, 1]
    gap = math.sqrt(
        (covariance[mode, 0, 0] - covariance[mode, 1, 1]) ** 2 + 4.0 * covariance[mode, 0, 1] ** 2
    )
    fading = MOTION.fading_rate * (gap / variance) ** 8 / (1.0 + variance / MOTION.max_fading_variance)
    psd = allocate_stack_array(np.float64, 3, 3)
    for i in range(axis_count):
        for j in range(axis_count):
            psd[i, j] = fading * covariance[mode, i, j] * (max(i, j) < 2)
        psd[i, i] += get_acceleration_psd(track, mode) * (
            MOTION.vertical_psd_ratio
            + track.vertical_velocity_variance
            / (track.vertical_velocity_variance + MOTION.vertical_speed_m_s**2)
            if i == 2
            else 1.0
        )
        track.mean[mode, i] += elapsed_s * track.mean[mode, VELOCITY_STATE + i]
        for j in range(state_count):
            covariance[mode, i, j] += elapsed_s * covariance[mode, VELOCITY_STATE + i, j]
    for i in range(axis_count):
        for j in range(axis_count):
            noise, velocity = psd[i, j] * elapsed_s, VELOCITY_STATE + j
            covariance[mode, i, j] += elapsed_s * (covariance[mode, i, velocity] + noise * elapsed_s / 3.0)
            covariance[mode, i, velocity] += noise * elapsed_s / 2.0
            covariance[mode, VELOCITY_STATE + i, velocity] += noise
    for i in range(axis_count):
        for j in range(i + 1, state_count):  # copying keeps rounding errors from growing into an asymmetry
            covariance[mode, j, i] = covariance[mode, i, j]
    growth = covariance[mode, 0, 0] + covariance[mode, 1, 1] - variance
    track.variance_growth += track.mode_probability[mode] * growth


@jit_compact
def predict(track: Record, elapsed_s: float) -> None:
    """Mix the modes, and propagate each by `elapsed_s`."""
    table = allocate_stack_array(np.float64, 3, MAX_STATES)
    _adapt_acceleration_psd(track, elapsed_s)
    into_quiet, into_maneuver = _switch_modes(track, elapsed_s)
    _fill_processes(track, elapsed_s, table)
    mix_modes(track, into_quiet, into_maneuver, table[CORRELATION])
    track.variance_growth = 0.0
    for mode in range(MODE_COUNT):
        for state in range(count_states(track)):
            correlation, mean = table[CORRELATION, state], table[MEAN, state]
            track.mean[mode, state] = mean + correlation * (track.mean[mode, state] - mean)
            track.covariance[mode, state, state] += (1.0 - correlation * correlation) * table[VARIANCE, state]
        _propagate_motion(track, mode, elapsed_s)
    track.travelled_m = move_linearization_point(track)
