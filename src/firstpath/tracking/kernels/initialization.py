"""The priors with which a track starts."""

import math

from firstpath.core.arrays import Floats
from firstpath.core.fix_layout import COMMON_BIAS_STD, COVARIANCE
from firstpath.error_models.range_likelihood import (
    CENTRE,
    COMPONENTS,
    MEASURED,
    NEGATIVE_ERROR_SCALE,
    POSITIVE_ERROR_SCALE,
    SIGMA_PER_SCALE,
    WEIGHT,
)
from firstpath.tracking.kernels.constants import ERRORS, MOTION
from firstpath.tracking.kernels.kalman import reset_state
from firstpath.tracking.kernels.links import reset_link, update_directions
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
    get_vector,
    set_vector,
)
from firstpath.utils.jit.decorators import jit_compact

MIN_COMMON_BIAS_STD_M = 0.02
INITIAL_NOISE_FRACTION = 0.25  # of the LOS variance
INITIAL_MANEUVER_PROBABILITY = 0.3
INITIAL_SPEEDS_M_S, INITIAL_VERTICAL_FRACTION = (1.5, 6.0), 0.3  # standard deviations, by mode
# A snapshot fix comes from measurements that the filter then applies, so its covariance is widened.
SNAPSHOT_ADDED_VARIANCE, MAX_INITIAL_VARIANCE = 0.3**2, 4.0


@jit_compact
def reset_error_states(track: Record, solver_config: Floats) -> None:
    """Forget what has been learned about the errors.

    The common bias is a mixture: half of all devices are taken to be calibrated.
    """
    common, std_m = track.links[COMMON_BIAS], max(solver_config[COMMON_BIAS_STD], MIN_COMMON_BIAS_STD_M)
    common.los_variance = min(std_m, ERRORS.calibrated_bias_std_m) ** 2 / ERRORS.path_fraction
    for k in range(COMPONENTS):
        scale_m = (std_m if k else math.sqrt(common.los_variance)) / SIGMA_PER_SCALE
        common.likelihood[WEIGHT + k], common.likelihood[CENTRE + k] = 0.5 * (k < 2), 0.0
        common.likelihood[POSITIVE_ERROR_SCALE + k] = common.likelihood[NEGATIVE_ERROR_SCALE + k] = scale_m
    common.likelihood[MEASURED], common.prior_mean, common.prior_variance = 0.0, 0.0, std_m * std_m
    reset_state(track, COMMON_BIAS_STATE, 0.0, std_m * std_m)
    reset_state(track, SCALE_STATE, 0.0, ERRORS.scale_std**2)
    track.delay_fraction = ERRORS.delay_fraction * min(std_m / ERRORS.uncalibrated_bias_std_m, 1.0)
    for index in range(track.link_count):
        reset_link(track, index)
    track.noise_variance = INITIAL_NOISE_FRACTION * track.links[0].los_variance
    track.deviance = track.accepted_deviance = 0.0
    track.hypothesis_age_s, track.is_in_feet = math.inf, False


@jit_compact
def initialize_track(track: Record, snapshot_fix: Floats, solver_config: Floats) -> None:
    """Start a track at a snapshot fix, at rest."""
    age_variance = min(track.recent_s, 1.0) ** 2  # the tag may have moved since its older measurements
    for mode in range(MODE_COUNT):
        for i in range(MAX_STATES):
            track.mean[mode, i] = snapshot_fix[i] if i < VELOCITY_STATE else 0.0
            for j in range(MAX_STATES):
                track.covariance[mode, i, j] = 0.0
        for axis in range(2 + track.estimates_z):
            variance = snapshot_fix[COVARIANCE + 4 * axis] + SNAPSHOT_ADDED_VARIANCE + age_variance
            speed_m_s = INITIAL_SPEEDS_M_S[mode] * (INITIAL_VERTICAL_FRACTION if axis == 2 else 1.0)
            track.covariance[mode, axis, axis] = (
                variance if variance < MAX_INITIAL_VARIANCE else MAX_INITIAL_VARIANCE
            )
            track.covariance[mode, VELOCITY_STATE + axis, VELOCITY_STATE + axis] = speed_m_s * speed_m_s
    track.mode_probability[QUIET] = 1.0 - INITIAL_MANEUVER_PROBABILITY
    track.mode_probability[MANEUVER] = INITIAL_MANEUVER_PROBABILITY
    set_vector(track.linearization_point, get_vector(snapshot_fix))
    set_vector(track.initial_position, get_vector(snapshot_fix))
    track.is_initialized, track.has_moved, track.acceleration_psd = True, False, MOTION.initial_psd
    track.maneuver_psd = track.vertical_velocity_variance = track.variance_growth = track.travelled_m = (
        track.cumulative_llr
    ) = 0.0
    update_directions(track)
    reset_error_states(track, solver_config)
