"""The records that the kernels work on, and their accessors.

The state vector of each motion mode is::

    0-2  position       6  offset of the epoch     9 + 2i   path bias of link i
    3-5  velocity       7  common bias             10 + 2i  antenna delay of link i
                        8  range scale error

A link is the path to one anchor, and is identified by that anchor's position.
"""

import math
from typing import Any

import numpy as np

from firstpath.core.arrays import CACHE_LINE_BYTES, Floats
from firstpath.core.fix_layout import FIX_SIZE
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import Vector
from firstpath.core.validity import LINK_HISTORY, TAG_HISTORY
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.positioning.arrival_times import CLOCK
from firstpath.utils.jit.decorators import jit_compact, jit_inline

type Record = Any  # one element of a structured array

QUIET, MANEUVER, MODE_COUNT = 0, 1, 2
VELOCITY_STATE, OFFSET_STATE, COMMON_BIAS_STATE, SCALE_STATE, FIRST_LINK_STATE = 3, 6, 7, 8, 9
MAX_LINKS, MAX_STATES = 11, 32

# Link indices. The common bias has a mixture prior like a path bias, and is kept in the last LINK record.
COMMON_BIAS, UNTRACKED = -1, -2
LINK_RECORD_COUNT = MAX_LINKS + 1

RANGE, TDOA, TOA, KIND_COUNT = range(4)

OPTIONS = np.dtype(
    [
        ("max_psd", float),  # of the acceleration, m²/s³
        ("coast_timeout_s", float),  # NaN to follow the tag's rate
        ("model_version", np.int64),  # counts changes of the error model
    ]
)
LINK = np.dtype(
    [
        ("anchor", float, (3,)),
        ("direction", float, (3,)),  # unit vector to the tag; current only in a track with MAX_LINKS links
        ("time_s", float),  # when the link last took part in a measurement, as anchor or as reference
        # The latest measurement with this link as its anchor
        ("measurement_time_s", float),
        ("sequence", np.int64),  # 0 if there has been none
        ("reference", float, (3,)),
        ("likelihood", float, (LIKELIHOOD_SIZE,)),  # also the mixture prior of the path bias
        ("los_variance", float),  # of the first component, m²
        ("jump_probability", float),  # that the path had just changed
        ("is_outlier", np.int64),
        # The Gaussian that represents the mixture prior in the filter
        ("prior_mean", float),
        ("prior_variance", float),
        ("fault_probability", float),  # posterior probability of all components but the first
        ("fault_odds", float),  # the same as odds, without the evidence of the NLOS regime
        ("history", LINK_HISTORY),
    ]
)
_TRACK_FIELDS = [
    ("covariance", float, (MODE_COUNT, MAX_STATES, MAX_STATES)),
    ("mean", float, (MODE_COUNT, MAX_STATES)),
    ("mode_probability", float, (MODE_COUNT,)),
    ("is_initialized", np.int64),
    ("has_previous_position", np.int64),  # the mean holds the position from before a timeout
    ("estimates_z", np.int64),
    ("model_version", np.int64),
    ("link_count", np.int64),
    ("active_links", np.int64),  # a bit mask of the links that have not timed out
    ("redundancy", np.int64),  # active links less unknown coordinates
    ("redundant_link", np.int64),  # one of the two links that are closest in direction
    ("min_link_separation", float),  # 1 - cos(angle) between those two
    # Clock
    ("time_s", float),  # the latest timestamp
    ("measurement_time_s", float),  # the latest timestamp with a measurement
    ("revisit_interval_s", float),  # between measurements of one link
    ("round_interval_s", float),  # estimated, for a coarse clock
    ("tick_round_count", np.int64),  # rounds at the latest timestamp
    ("tick_elapsed_s", float),  # time predicted beyond the latest timestamp
    ("sequence", np.int64),  # counts measurements
    ("epoch_sequence", np.int64),  # `sequence` before the current epoch
    ("recent_s", float),  # measurements of earlier epochs count as recent up to this age
    # Prediction
    ("acceleration_psd", float),  # of the quiet mode, m²/s³
    ("maneuver_psd", float),
    ("max_psd", float),
    ("vertical_velocity_variance", float),  # the recent mean square of the vertical velocity, m²/s²
    ("noise_variance", float),  # the learned part of one link's white noise, m²
    ("delay_fraction", float),  # of the LOS variance, in the antenna delay state
    ("linearization_point", float, (3,)),
    ("travelled_m", float),  # by that point, in the latest prediction
    ("variance_growth", float),  # of x and y together in the latest prediction, m²
    # Competing hypotheses
    ("hypothesis_age_s", float),
    ("hypothesis_covariance", float, (3, 3)),  # what they add to the position's covariance
    ("protection_radius_m", float),
    ("deviance", float),  # of the recent links' biases, under their priors
    ("is_in_feet", np.int64),  # whether the ranges fit better in that unit
    ("los_count", np.int64),  # recent links that may be LOS
    # Validation against snapshot fixes
    ("is_tentative", np.int64),  # started from a doubtful snapshot fix, and not yet confirmed
    ("status_limit", np.int64),
    ("snapshot_radius_m", float),
    ("ambiguous_z_variance", float),  # of z, if the snapshot fix left it ambiguous; else 0
    ("snapshot_time_s", float),
    ("snapshot_sequence", np.int64),
    ("cumulative_llr", float),  # log-likelihood ratio in favour of the snapshot fixes
    ("accepted_deviance", float),  # for which no better position was found
    ("initial_position", float, (3,)),
    ("has_moved", np.int64),  # far enough from there to have changed the geometry
    ("is_on_asymptote", np.int64),  # of time differences, far outside the anchors
    # The plane of the active links' anchors
    ("plane_links", np.int64),  # the value of `active_links` that it was fitted to
    ("plane_centre", float, (3,)),
    ("plane_normal", float, (3,)),
    ("plane_thickness_m", float),
    ("history", TAG_HISTORY),
    ("links", LINK, (LINK_RECORD_COUNT,)),
]
_PADDING_BYTES = -np.dtype(_TRACK_FIELDS).itemsize % CACHE_LINE_BYTES or CACHE_LINE_BYTES
TRACK = np.dtype([*_TRACK_FIELDS, ("padding", np.uint8, (_PADDING_BYTES,))])  # rows start on cache lines

# The valid measurements of the current epoch. For a snapshot fix, recent ones of other links follow them.
EPOCH = np.dtype(
    [
        ("anchors", float, (MAX_ANCHORS, 3)),
        ("reference_anchors", float, (MAX_ANCHORS, 3)),  # see `get_kind`
        ("likelihoods", float, (MAX_ANCHORS, LIKELIHOOD_SIZE)),
        ("links", np.int64, (MAX_ANCHORS, 2)),  # of the anchor and of the reference
        ("lags_s", float, (MAX_ANCHORS,)),  # before the track's time
        ("residuals_m", float, (MAX_ANCHORS,)),  # from the prediction
        ("row_count", np.int64),
        ("toa_count", np.int64),
        ("toa_offset_m", float),  # the median residual of the arrival times
        ("height", float),
        ("stop_row", np.int64),  # in the caller's arrays
        ("snapshot_starts", np.int64, (2,)),  # 0, and the number of rows
        ("snapshot_has_differences", np.int64),  # whether any row is not a range
        ("snapshot_fix", float, (FIX_SIZE,)),
        ("is_suspended", np.int64),  # until the caller has filled `snapshot_fix`
    ]
)


@jit_inline
def get_path_state(link_index: int) -> int:
    """Return the state of a link's path bias, or of the common bias for COMMON_BIAS."""
    return FIRST_LINK_STATE + 2 * link_index


@jit_inline
def count_states(track: Record) -> int:
    return int(FIRST_LINK_STATE + 2 * track.link_count)


@jit_inline
def get_mean(track: Record, state: int) -> float:
    """Return the mean of one state over the motion modes."""
    quiet = track.mean[QUIET, state]
    return float(quiet + track.mode_probability[MANEUVER] * (track.mean[MANEUVER, state] - quiet))


@jit_compact
def get_covariance(track: Record, i: int, j: int) -> float:
    """Return the covariance of two states over the motion modes."""
    mean, covariance, maneuver = track.mean, track.covariance, track.mode_probability[MANEUVER]
    between = (mean[QUIET, i] - mean[MANEUVER, i]) * (mean[QUIET, j] - mean[MANEUVER, j])
    quiet_term = (1.0 - maneuver) * (covariance[QUIET, i, j] + maneuver * between)
    return float(quiet_term + maneuver * covariance[MANEUVER, i, j])


@jit_inline
def get_mean_vector(track: Record, first_state: int) -> Vector:
    """Return the position for `first_state` 0, and the velocity for VELOCITY_STATE."""
    return get_mean(track, first_state), get_mean(track, first_state + 1), get_mean(track, first_state + 2)


@jit_inline
def get_vector(array: Floats) -> Vector:
    return array[0], array[1], array[2]


@jit_inline
def set_vector(array: Floats, vector: Vector) -> None:
    array[0], array[1], array[2] = vector


@jit_inline
def get_kind(reference_x: float) -> int:
    """Return RANGE, TOA or TDOA for a row whose reference anchor has an x of NaN, CLOCK or another."""
    return RANGE if math.isnan(reference_x) else TOA if reference_x == CLOCK else TDOA


@jit_inline
def is_recent(track: Record, link: Record) -> bool:
    """Whether a link's measurement is from this epoch, or young enough to complete a small one."""
    is_young = link.sequence > 0 and track.time_s - link.measurement_time_s < track.recent_s
    return bool(is_young or link.sequence > track.epoch_sequence)
