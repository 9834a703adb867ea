"""An epoch: the measurements of one round that are close enough in time to share a prediction."""

import math

from firstpath.core.arrays import Floats
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import Vector, compute_range
from firstpath.core.validity import MIN_RANGE_M, is_possible_range, is_possible_tdoa, is_stale
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE, MEASURED, WEIGHT
from firstpath.positioning.geometry import add_scaled, dot
from firstpath.tracking.kernels.clock import record_revisit
from firstpath.tracking.kernels.correction import correct
from firstpath.tracking.kernels.kalman import reset_state
from firstpath.tracking.kernels.links import add_link, find_link, store_likelihood
from firstpath.tracking.kernels.state import (
    COMMON_BIAS_STATE,
    OFFSET_STATE,
    RANGE,
    TDOA,
    TOA,
    UNTRACKED,
    VELOCITY_STATE,
    Record,
    get_covariance,
    get_kind,
    get_mean,
    get_mean_vector,
    get_path_state,
    get_vector,
    set_vector,
)
from firstpath.utils.jit.decorators import jit_compact, jit_inline

MAX_VALUE_M = 1e4
MAX_SQUARED_COORDINATE_M2 = 1e18
TOA_OFFSET_VARIANCE = 1.0  # about the median residual, m²


@jit_compact
def set_row(epoch: Record, row: int, anchor: Vector, reference: Vector, likelihood: Floats) -> None:
    set_vector(epoch.anchors[row], anchor)
    set_vector(epoch.reference_anchors[row], reference)
    for k in range(LIKELIHOOD_SIZE):
        epoch.likelihoods[row, k] = likelihood[k]


@jit_inline
def _is_usable(anchor: Vector, reference: Vector, value_m: float, reading_m: float) -> bool:
    kind = get_kind(reference[0])
    is_usable = abs(value_m) < MAX_VALUE_M and dot(anchor, anchor) < MAX_SQUARED_COORDINATE_M2
    if kind == RANGE:
        return is_usable and value_m > MIN_RANGE_M and (math.isnan(reading_m) or is_possible_range(reading_m))
    if kind == TDOA:
        baseline_m = compute_range(anchor, reference)
        return (
            is_usable
            and baseline_m < MAX_VALUE_M
            and (math.isnan(reading_m) or is_possible_tdoa(reading_m, baseline_m))
        )
    return is_usable


@jit_compact
def add_measurement(
    track: Record, epoch: Record, anchor: Vector, reference: Vector, likelihood: Floats, time_s: float,
    reading_m: float,
) -> None:  # fmt: skip
    """Add a measurement to the epoch and to its links, unless it is missing or invalid.

    `reading_m` is its value before calibration, or NaN if the validity checks have been applied.
    """
    kind, row = get_kind(reference[0]), epoch.row_count
    if row == MAX_ANCHORS or not _is_usable(anchor, reference, likelihood[MEASURED], reading_m):
        return
    for end in range(1 + (kind == TDOA)):
        point = reference if end else anchor
        index = find_link(track, point)
        if index == UNTRACKED:
            index = add_link(track, point, likelihood)
        if index == UNTRACKED:
            continue
        link = track.links[index]
        if not end:
            if kind != TOA and not math.isnan(reading_m) and is_stale(track.history, link.history, reading_m):
                return
            if link.sequence:
                record_revisit(track, time_s - link.measurement_time_s)
            link.measurement_time_s, link.sequence = time_s, track.sequence + 1
            set_vector(link.reference, reference)
            change = abs(likelihood[WEIGHT] - link.likelihood[WEIGHT])  # the diagnostics see a new path
            link.jump_probability = max(link.jump_probability, change)
            store_likelihood(link, likelihood)
        link.time_s = time_s
    set_row(epoch, row, anchor, reference, likelihood)
    epoch.lags_s[row] = track.time_s - time_s
    epoch.row_count += 1
    epoch.toa_count += kind == TOA
    track.sequence += 1
    track.measurement_time_s = track.time_s


@jit_inline
def _is_toa(epoch: Record, row: int) -> bool:
    return get_kind(epoch.reference_anchors[row, 0]) == TOA


@jit_compact
def _centre_arrival_times(epoch: Record) -> None:
    residuals_m = epoch.residuals_m
    for row in range(epoch.row_count):
        rank = 0
        for other in range(epoch.row_count):
            is_tied = (residuals_m[other] == residuals_m[row]) & (other < row)
            rank += _is_toa(epoch, other) & ((residuals_m[other] < residuals_m[row]) | is_tied)
        if rank == (epoch.toa_count - 1) // 2 and _is_toa(epoch, row):
            epoch.toa_offset_m = residuals_m[row]
    for row in range(epoch.row_count):
        residuals_m[row] -= epoch.toa_offset_m * _is_toa(epoch, row)


@jit_compact
def compute_residuals(track: Record, epoch: Record) -> None:
    """Fill each row's links, and its residual from the prediction. Arrival times are less their median."""
    position, velocity = get_mean_vector(track, 0), get_mean_vector(track, VELOCITY_STATE)
    for row in range(epoch.row_count):
        kind, epoch.links[row, 1] = get_kind(epoch.reference_anchors[row, 0]), UNTRACKED
        residual_m = epoch.likelihoods[row, MEASURED] - (kind == RANGE) * get_mean(track, COMMON_BIAS_STATE)
        for end in range(1 + (kind == TDOA)):
            point = get_vector(epoch.reference_anchors[row] if end else epoch.anchors[row])
            expected_m = compute_range(add_scaled(position, velocity, -epoch.lags_s[row]), point)
            epoch.links[row, end] = index = find_link(track, point)
            if index != UNTRACKED:
                expected_m += get_mean(track, get_path_state(index))
            residual_m += expected_m if end else -expected_m
        epoch.residuals_m[row] = residual_m
    if epoch.toa_count:
        _centre_arrival_times(epoch)


@jit_compact
def correct_epoch(track: Record, epoch: Record) -> int:
    """Apply every measurement, and return how many were not outliers.

    The smallest residuals go first: they fix the position before a changed path can pass for a maneuver.
    The offset state is the clock offset of the arrival times or, without any, the white noise that
    simultaneous differences share through their reference anchor.
    """
    residuals_m, used_count, offset_row = epoch.residuals_m, 0, -1
    if epoch.toa_count:
        variance = TOA_OFFSET_VARIANCE + get_covariance(track, 0, 0) + get_covariance(track, 1, 1)
        reset_state(track, OFFSET_STATE, epoch.toa_offset_m, variance)
    for _ in range(epoch.row_count):
        row, min_residual_m = 0, math.inf
        for other in range(epoch.row_count):
            if abs(residuals_m[other]) < min_residual_m:
                row, min_residual_m = other, abs(residuals_m[other])
        residuals_m[row], reference = math.inf, get_vector(epoch.reference_anchors[row])
        shares_noise = get_kind(reference[0]) == TDOA and not epoch.toa_count
        if shares_noise and not (
            offset_row >= 0
            and reference == get_vector(epoch.reference_anchors[offset_row])
            and epoch.lags_s[row] == epoch.lags_s[offset_row]
        ):
            reset_state(track, OFFSET_STATE, 0.0, track.noise_variance)
            offset_row = row
        used_count += correct(track, epoch, row, shares_noise or _is_toa(epoch, row))
    return used_count
