"""Detecting that a track has diverged, which a filter cannot do by itself.

A snapshot fix is the Locator's global solution for the recent measurements alone. It starts a track, and
is compared with the track whenever the measurements fit poorly.
"""

import math

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.fix_layout import (
    AMBIGUOUS,
    AMBIGUOUS_Z,
    COVARIANCE,
    OK,
    POOR_FIT,
    RADIUS95,
    STATUS,
    TOO_FEW,
)
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import Vector, compute_range, linearize_range
from firstpath.error_models.range_likelihood import MEASURED
from firstpath.tracking.kernels.bias_prior import evaluate_prior, get_los_mode, get_los_variance
from firstpath.tracking.kernels.constants import ERRORS, INTEGRITY
from firstpath.tracking.kernels.epoch import set_row
from firstpath.tracking.kernels.initialization import SNAPSHOT_ADDED_VARIANCE, initialize_track
from firstpath.tracking.kernels.kalman import set_marginal
from firstpath.tracking.kernels.mirror import find_mirror_image
from firstpath.tracking.kernels.prediction import move_linearization_point
from firstpath.tracking.kernels.state import (
    COMMON_BIAS,
    KIND_COUNT,
    MODE_COUNT,
    RANGE,
    TDOA,
    TOA,
    Record,
    get_covariance,
    get_kind,
    get_mean_vector,
    get_vector,
    is_recent,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_compact, jit_inline

LARGE_RESIDUAL_M = 1.0
MAX_LINEAR_VARIANCE = 1.0  # m²
MAX_OFFSET_CANDIDATES = 8
MAX_DRIFT_RADII = 0.5  # of a snapshot fix: a track on an asymptote that is farther away restarts
MAX_MEAN_RESULTANT = 0.85  # of the directions to the anchors; 0.8 at the corner of a square
SINGLE_LINK_DISCOUNT = 0.85  # one link that contradicts the track is more often an outlier than right
WIDE_SNAPSHOT_WEIGHT = 0.25  # a snapshot fix whose radius covers the track is weak evidence against it
AGE_VARIANCE_RATE = 0.1  # m²/s²; a tag has moved since its older measurements


@jit_inline
def is_unresolved(track: Record) -> bool:
    """Whether a distant position may fit as well, which only a snapshot fix's global search can find."""
    return bool((track.redundancy <= 1 and not track.has_moved) or track.is_on_asymptote)


@jit_compact
def _is_on_asymptote(track: Record, epoch: Record) -> bool:
    """Whether the epoch has no range, and the anchors lie in so narrow a sector that the distance is open."""
    for row in range(epoch.row_count):
        if get_kind(epoch.reference_anchors[row, 0]) == RANGE:
            return False
    sum_x = sum_y = total = 0.0
    for index in range(track.link_count):
        if track.active_links >> index & 1:
            anchor = get_vector(track.links[index].anchor)
            x, y, _ = linearize_range(get_vector(track.linearization_point), anchor)[1]
            sum_x, sum_y, total = sum_x + x, sum_y + y, total + math.sqrt(x * x + y * y)
    return sum_x * sum_x + sum_y * sum_y > (MAX_MEAN_RESULTANT * total) ** 2


@jit_inline
def _is_prediction_too_wide(track: Record, epoch: Record) -> bool:
    """Whether the prediction is too uncertain to linearize about, and this epoch alone gives a position."""
    is_overdetermined = epoch.row_count > 2 + track.estimates_z
    return bool(is_overdetermined and track.variance_growth > MAX_LINEAR_VARIANCE)


@jit_compact
def prepare_snapshot(track: Record, epoch: Record) -> bool:
    """Return whether the track needs a snapshot fix. If so, append the recent measurements of other links."""
    distance_m = compute_range(get_vector(track.linearization_point), get_vector(track.initial_position))
    track.has_moved |= distance_m > INTEGRITY.resolving_distance_m
    if epoch.row_count:
        track.is_on_asymptote = track.is_initialized != 0 and _is_on_asymptote(track, epoch)
    large_count = 0
    for row in range(epoch.row_count):
        large_count += abs(epoch.residuals_m[row]) > LARGE_RESIDUAL_M
    is_needed = (
        (track.is_initialized == 0)
        | (track.status_limit != OK)
        | (2 * large_count >= max(epoch.row_count, 4))
        | (track.deviance > track.accepted_deviance + INTEGRITY.divergence_warning_llr)
        | _is_prediction_too_wide(track, epoch)
        | (
            (is_unresolved(track) | (track.estimates_z != 0))
            & (track.time_s > track.snapshot_time_s + INTEGRITY.snapshot_interval_s)
        )
    )
    if not (is_needed and epoch.row_count):
        return False
    row = epoch.row_count
    for index in range(min(track.link_count, MAX_ANCHORS - row)):
        link = track.links[index]
        is_earlier = is_recent(track, link) and link.sequence <= track.epoch_sequence
        if is_earlier and get_kind(link.reference[0]) != TOA:  # an earlier arrival time has another offset
            set_row(epoch, row, get_vector(link.anchor), get_vector(link.reference), link.likelihood)
            row += 1
    epoch.snapshot_starts[1], epoch.snapshot_has_differences = row, False
    for other in range(row):
        epoch.snapshot_has_differences |= get_kind(epoch.reference_anchors[other, 0]) != RANGE
    return True


@jit_compact
def _compute_log_likelihood(
    track: Record, epoch: Record, position: Vector, variance: float
) -> tuple[float, float]:
    """Of the snapshot's rows at a position, with each kind's best offset: the sum, and its lowest term."""
    errors_m, count = allocate_stack_array(np.float64, MAX_ANCHORS), epoch.snapshot_starts[1]
    for row in range(count):
        errors_m[row] = epoch.likelihoods[row, MEASURED] - compute_range(
            position, get_vector(epoch.anchors[row])
        )
        if get_kind(epoch.reference_anchors[row, 0]) == TDOA:
            errors_m[row] += compute_range(position, get_vector(epoch.reference_anchors[row]))
    total = lowest = 0.0
    for kind in range(KIND_COUNT):
        best, best_lowest = -math.inf, 0.0
        for candidate in range(-1, 0 if kind == TDOA else min(count, MAX_OFFSET_CANDIDATES)):
            offset_m = (
                0.0 if candidate < 0 else errors_m[candidate] - get_los_mode(epoch.likelihoods[candidate])
            )
            narrow, wide = evaluate_prior(track.links[COMMON_BIAS].likelihood, offset_m, variance)
            density, min_density = narrow + wide if kind == RANGE else 1.0, 1.0
            for row in range(count):
                if get_kind(epoch.reference_anchors[row, 0]) == kind:
                    likelihood, error_m = epoch.likelihoods[row], errors_m[row] - offset_m
                    # The prior has the path bias alone. A difference has two links, and either may be NLOS.
                    added = get_los_variance(likelihood) * (1.0 - ERRORS.path_fraction + (kind == TDOA))
                    los, nlos = evaluate_prior(
                        likelihood, abs(error_m) if kind == TDOA else error_m, variance + added
                    )
                    term = los + nlos + ERRORS.gross_error_density
                    density, min_density = density * term, min(min_density, term)
            if density > best:
                best, best_lowest = density, min_density
        total, lowest = total + math.log(best), min(lowest, math.log(best_lowest))
    return total, lowest


@jit_compact
def _pull_towards_snapshot(track: Record, snapshot_fix: Floats) -> None:
    """Apply the snapshot fix as a loose position measurement, so that the rows are linearized near it."""
    for mode in range(MODE_COUNT):
        for axis in range(2 + track.estimates_z):
            mean, variance = track.mean[mode, axis], track.covariance[mode, axis, axis]
            noise = SNAPSHOT_ADDED_VARIANCE + 2.0 * snapshot_fix[COVARIANCE + 4 * axis]
            gain = variance / (variance + noise)
            set_marginal(track, mode, axis, mean + gain * (snapshot_fix[axis] - mean), gain * noise)
    track.travelled_m += move_linearization_point(track)


@jit_compact
def _compare_with_snapshot(track: Record, epoch: Record) -> float:
    """Update the track's status, and drop it if it has diverged. Return its distance from the snapshot."""
    snapshot_fix, position = epoch.snapshot_fix, get_mean_vector(track, 0)
    status, warning_llr = int(snapshot_fix[STATUS]), INTEGRITY.divergence_warning_llr
    variance = 0.5 * (get_covariance(track, 0, 0) + get_covariance(track, 1, 1))
    if not _is_prediction_too_wide(track, epoch):
        variance = min(variance, MAX_LINEAR_VARIANCE)
    variance += track.noise_variance + AGE_VARIANCE_RATE * track.recent_s**2
    at_track, lowest = _compute_log_likelihood(track, epoch, position, variance)
    llr = _compute_log_likelihood(track, epoch, get_vector(snapshot_fix), variance)[0] - at_track
    separation_m = math.hypot(position[0] - snapshot_fix[0], position[1] - snapshot_fix[1])
    if track.is_tentative:
        track.is_initialized = llr < warning_llr and (
            status <= AMBIGUOUS or separation_m < snapshot_fix[RADIUS95]
        )
    elif llr > warning_llr:
        new_fraction = min((track.sequence - track.snapshot_sequence) / epoch.snapshot_starts[1], 1.0)
        weight = new_fraction * (1.0 if separation_m > snapshot_fix[RADIUS95] else WIDE_SNAPSHOT_WEIGHT)
        track.cumulative_llr += weight * max(llr + SINGLE_LINK_DISCOUNT * lowest, 0.0)
        track.status_limit = POOR_FIT
        track.is_initialized = track.cumulative_llr < INTEGRITY.reinitialization_llr
    else:
        track.status_limit = POOR_FIT if status == POOR_FIT else OK
        track.cumulative_llr, track.accepted_deviance = 0.0, track.deviance
    if track.is_on_asymptote and status != POOR_FIT:  # the biases absorb a drift, so `llr` stays small
        track.is_initialized &= separation_m < MAX_DRIFT_RADII * snapshot_fix[RADIUS95]
        track.status_limit = min(track.status_limit, AMBIGUOUS if status == AMBIGUOUS else OK)
    if _is_prediction_too_wide(track, epoch) and status > AMBIGUOUS and llr < warning_llr:
        _pull_towards_snapshot(track, snapshot_fix)
    return separation_m


@jit_compact
def validate_track(track: Record, epoch: Record, solver_config: Floats) -> bool:
    """Act on the solved snapshot fix. Return whether the track starts from it."""
    snapshot_fix = epoch.snapshot_fix
    status = int(snapshot_fix[STATUS])
    if status == TOO_FEW or not snapshot_fix[RADIUS95] < math.inf:
        return False
    if epoch.snapshot_starts[1] <= 2 and status > AMBIGUOUS:  # two circles always cross twice
        snapshot_fix[STATUS] = status = AMBIGUOUS
    separation_m = _compare_with_snapshot(track, epoch) if track.is_initialized else 0.0
    if track.is_tentative or not track.is_initialized:
        track.is_tentative, track.status_limit = status <= AMBIGUOUS, status if status <= AMBIGUOUS else OK
    track.snapshot_sequence, track.snapshot_time_s = track.sequence, track.time_s
    track.snapshot_radius_m = snapshot_fix[RADIUS95]
    # Floor slabs delay many links at once, which hypotheses about one or two links cannot represent.
    is_redundant_round = epoch.snapshot_starts[1] == epoch.row_count and track.redundancy > 1
    track.ambiguous_z_variance = snapshot_fix[COVARIANCE + 8] * (is_redundant_round and status == AMBIGUOUS_Z)
    if track.is_initialized:
        track.snapshot_radius_m += separation_m * (track.status_limit == POOR_FIT)
        return False
    if status == AMBIGUOUS and track.has_previous_position:  # prefer the image nearer to the last position
        position, previous = get_vector(snapshot_fix), get_mean_vector(track, 0)
        mirror, fits = find_mirror_image(track, position, solver_config)
        if fits and compute_range(mirror, previous) < compute_range(position, previous):
            snapshot_fix[0], snapshot_fix[1] = mirror[0], mirror[1]
    initialize_track(track, snapshot_fix, solver_config)
    return True
