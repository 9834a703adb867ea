"""The constants of the Tracker's model, which are compiled into its kernels.

docs/tracking.md says which data was in view when they were chosen.
"""

from typing import NamedTuple


class MotionConstants(NamedTuple):
    """The two constant-velocity modes. A PSD is that of white acceleration, in m²/s³."""

    initial_psd: float = 0.3  # of the quiet mode
    min_psd: float = 0.03
    psd_ratio: float = 60.0  # of the maneuver mode to the quiet mode
    drift_rate_hz: float = 0.06  # the quiet PSD is at least this times the squared speed
    turn_rate_hz: float = 3.0  # the maneuver PSD is at least this times the squared speed
    vertical_psd_ratio: float = 0.15  # in level motion; it grows by up to 1 with the vertical speed
    vertical_speed_m_s: float = 0.5  # at which it has grown by half
    psd_rise_hz: float = 8.0  # of the PSD's logarithm, per unit of excess maneuver probability
    psd_fall_hz: float = 0.6
    maneuver_start_hz: float = 0.5  # transition rates of the modes' Markov chain
    maneuver_end_hz: float = 3.0
    maneuver_time_s: float = 0.25  # the greatest PSD is this times the greatest acceleration squared
    fading_rate: float = 1.0  # PSD per horizontal variance, 1/s³
    max_fading_variance: float = 1.0  # at which that term saturates, m²
    vertical_time_s: float = 3.0  # correlation time of the vertical velocity
    max_z_std_m: float = 1.0
    horizontal_deadband_m: float = 0.1  # of the linearization point
    vertical_deadband_m: float = 0.3


class ErrorConstants(NamedTuple):
    """How the error model's error divides into parts, and how each part changes."""

    # Fractions of the LOS variance
    delay_fraction: float = 0.5  # antenna delay
    path_fraction: float = 0.5  # multipath
    noise_fraction: float = 0.2  # white noise, beside the part that is learned
    nlos_noise_fraction: float = 0.02  # of an NLOS bias's prior variance
    scale_std: float = 0.005
    uncalibrated_bias_std_m: float = 0.3  # a model with less common bias has less antenna delay too
    calibrated_bias_std_m: float = 0.03  # the narrow component of the common bias
    phase_centre_std_m: float = 0.02  # from the tag's nominal position; no measurement observes it
    # Correlation times and lengths
    delay_time_s: float = 2400.0  # also of the common bias and the scale
    path_time_s: float = 40.0
    los_length_m: float = 0.6
    nlos_length_m: float = 5.0
    # Tails
    positive_dof: float = 3.0  # of the noise's Student-t where a range reads long, and for differences
    negative_dof: float = 15.0
    jump_probability: float = 0.01  # that a path changes between two measurements
    repeated_jump_probability: float = 0.25  # added, if the previous measurement suggested a change
    gross_error_density: float = 0.002  # 1/m, of a bias that no component explains
    outlier_density: float = 0.002  # 1/m, of an innovation
    noise_gain: float = 0.015


class IntegrityConstants(NamedTuple):
    """Competing hypotheses and snapshot fixes. An LLR is a log-likelihood ratio."""

    risk: float = 0.02  # the probability that a fault puts the tag outside the radius
    swap_ratio: float = 1.4  # by which another hypothesis must be better, to replace the current one
    hypothesis_interval_s: float = 0.04
    max_unchecked_deviance: float = 9.0  # with no LOS link to spare, more is a poor fit
    unit_check_deviance: float = 3.0  # above which the ranges are tried as feet
    divergence_warning_llr: float = 6.0
    reinitialization_llr: float = 15.0
    accepted_deviance_time_s: float = 4.0  # so that a persistent poor fit is examined now and then
    resolving_distance_m: float = 2.0
    snapshot_interval_s: float = 1.0


MOTION, ERRORS, INTEGRITY = MotionConstants(), ErrorConstants(), IntegrityConstants()
