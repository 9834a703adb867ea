"""The filter's entry point: from rounds to fixes, one epoch at a time."""

import math

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.fix_layout import COASTING, FIX_SIZE, RANGES_USED, STATUS, TOO_FEW, VELOCITY
from firstpath.error_models.range_likelihood import MEASURED
from firstpath.positioning.geometry import dot
from firstpath.tracking.kernels.clock import (
    MAX_LATENESS_S,
    advance_clock,
    compute_coast_timeout,
    record_revisit,
    reset_clock,
)
from firstpath.tracking.kernels.constants import INTEGRITY
from firstpath.tracking.kernels.epoch import add_measurement, compute_residuals, correct_epoch
from firstpath.tracking.kernels.hypotheses import evaluate_hypotheses
from firstpath.tracking.kernels.initialization import reset_error_states
from firstpath.tracking.kernels.links import find_link, update_directions
from firstpath.tracking.kernels.output import write_fix
from firstpath.tracking.kernels.prediction import predict
from firstpath.tracking.kernels.state import (
    MODE_COUNT,
    TOA,
    UNTRACKED,
    VELOCITY_STATE,
    Record,
    get_kind,
    get_mean_vector,
    get_vector,
)
from firstpath.tracking.kernels.validation import prepare_snapshot, validate_track
from firstpath.utils.jit.decorators import jit_compact, jit_inline, jit_kernel

EPOCH_S = 0.05
MAX_SPLIT_GAP_S = (
    1.0  # after a longer gap a round is one epoch: a part could not correct so wide a prediction
)
RECENT_REVISITS = 2.0
MAX_SPEED_M_S = 300.0  # a faster track has diverged
NO_REFERENCE = math.nan, math.nan, math.nan


@jit_inline
def _get_time(times_s: Floats, row: int) -> float:
    return float(times_s[min(row, len(times_s) - 1)])


@jit_compact
def _find_epoch(
    track: Record, is_new: bool, start: int, stop: int, anchors: Floats, reference_anchors: Floats,
    times_s: Floats, likelihoods: Floats,
) -> tuple[int, float, bool]:  # fmt: skip
    """Return where the epoch that begins at row `start` stops, its time, and whether it repeats a link."""
    time_s, is_repeat = _get_time(times_s, start), False
    may_split = track.is_initialized and not is_new and abs(time_s - track.time_s) < MAX_SPLIT_GAP_S
    end_s = time_s + EPOCH_S if may_split else math.inf
    for row in range(start, stop):
        row_time_s = _get_time(times_s, row)
        if len(reference_anchors) and get_kind(reference_anchors[row, 0]) == TOA:
            end_s = math.inf  # arrival times share one offset
        if row_time_s > end_s:
            return row, time_s, is_repeat
        time_s = max(time_s, row_time_s)
        if row_time_s == track.time_s and not math.isnan(likelihoods[row, MEASURED]):
            index = find_link(track, get_vector(anchors[row]))
            is_repeat |= index != UNTRACKED and track.links[index].measurement_time_s == row_time_s
    return stop, time_s, is_repeat


@jit_compact
def _advance_track(
    track: Record, time_s: float, height: float, is_new: bool, is_repeat: bool, solver_config: Floats,
    options: Record,
) -> None:  # fmt: skip
    """Predict the track at `time_s`, or drop it if it has timed out."""
    silence_s, estimates_z = time_s - track.measurement_time_s, math.isnan(height)
    if is_new or estimates_z != track.estimates_z or time_s < track.time_s - MAX_LATENESS_S:
        track.revisit_interval_s, track.link_count, silence_s = 0.0, 0, math.inf
        track.is_initialized = track.has_previous_position = False
    if silence_s > compute_coast_timeout(options.coast_timeout_s, track.revisit_interval_s):
        if track.link_count:
            record_revisit(track, silence_s)
        track.has_previous_position |= track.is_initialized
        track.is_initialized = track.is_tentative = track.link_count = track.sequence = 0
        track.history.one_link_moved_since = track.history.two_links_moved_since = track.history.sequence = 0
        track.estimates_z, is_repeat = estimates_z, False
        reset_clock(track, time_s)
    elapsed_s = advance_clock(track, time_s, is_repeat)
    track.epoch_sequence, track.max_psd = track.sequence, options.max_psd
    if track.is_initialized:
        if track.model_version != options.model_version:
            reset_error_states(track, solver_config)
        for mode in range(0 if estimates_z else MODE_COUNT):
            track.mean[mode, 2] = height
        predict(track, elapsed_s)
        update_directions(track)
        track.hypothesis_age_s += elapsed_s
        track.accepted_deviance /= 1.0 + elapsed_s / INTEGRITY.accepted_deviance_time_s
    track.model_version = options.model_version


@jit_compact
def _update_active_links(track: Record, row_count: int, options: Record) -> None:
    """Drop the track if too few links are left to determine it, and set the age of a recent measurement."""
    timeout_s = compute_coast_timeout(options.coast_timeout_s, track.revisit_interval_s)
    axis_count, active_links, active_count = 2 + track.estimates_z, 0, 0
    for index in range(track.link_count):
        if track.time_s - track.links[index].time_s <= timeout_s:
            active_links, active_count = active_links | 1 << index, active_count + 1
    track.active_links, track.redundancy = active_links, active_count - axis_count
    track.is_initialized &= active_count >= (axis_count if row_count else 1)
    if row_count > axis_count:
        track.recent_s = 0.0
    elif track.is_initialized and not track.is_tentative:
        track.recent_s = min(RECENT_REVISITS * track.revisit_interval_s, timeout_s)
    else:
        track.recent_s = timeout_s


@jit_compact
def _finish_epoch(
    track: Record, epoch: Record, has_started: bool, solver_config: Floats, fix: Floats
) -> None:
    """Apply the epoch, and overwrite `fix`, whose RANGES_USED accumulates over a round."""
    used_count = fix[RANGES_USED]
    if track.is_initialized:
        fix[RANGES_USED] += correct_epoch(track, epoch)
        if epoch.row_count and track.hypothesis_age_s >= INTEGRITY.hypothesis_interval_s:
            evaluate_hypotheses(track, solver_config)
        velocity = get_mean_vector(track, VELOCITY_STATE)
        track.is_initialized = dot(velocity, velocity) < MAX_SPEED_M_S**2  # false for NaN too
    if not track.is_initialized:
        for j in range(FIX_SIZE):
            fix[j] = math.nan
        fix[RANGES_USED], fix[STATUS] = used_count + epoch.row_count, TOO_FEW
        return
    write_fix(track, solver_config, fix)
    if not used_count + epoch.row_count:
        fix[STATUS] = COASTING
    for j in range(FIX_SIZE if has_started else 0):
        fix[j] = epoch.snapshot_fix[j] if j < VELOCITY else 0.0


@jit_kernel
def advance_tracks(
    tracks: Array, track_indices: Ints, starts: Ints, anchors: Floats, reference_anchors: Floats,
    heights: Floats, times_s: Floats, likelihoods: Floats, readings_m: Floats, solver_config: Floats,
    options: Array, epochs: Array, fixes: Floats, first_round: int,
) -> int:  # fmt: skip
    """Process the rounds from `first_round` on, and fill their rows of `fixes`.

    Round k belongs to tracks[i] for i = track_indices[k] or, if i is negative, to a new tag in tracks[~i].
    `options` is one OPTIONS record and `epochs` one EPOCH record. For the other arrays, see `RoundArrays`.

    Returns -1 at the end, or the index of a round that needs a snapshot fix. The caller then solves the
    epoch's rows into `snapshot_fix`, and calls again with that index.
    """
    epoch = epochs[0]
    for k in range(first_round, len(track_indices)):
        track, stop = tracks[max(track_indices[k], ~track_indices[k])], starts[k + 1]
        if not epoch.is_suspended:
            epoch.stop_row, epoch.height, fixes[k, RANGES_USED] = starts[k], heights[k], 0
        while epoch.is_suspended or epoch.stop_row < stop:
            has_started = epoch.is_suspended != 0 and validate_track(track, epoch, solver_config)
            if not epoch.is_suspended:
                start = epoch.stop_row
                is_new = track_indices[k] < 0 and start == starts[k]
                epoch.stop_row, time_s, is_repeat = _find_epoch(
                    track, is_new, start, stop, anchors, reference_anchors, times_s, likelihoods
                )
                _advance_track(track, time_s, heights[k], is_new, is_repeat, solver_config, options[0])
                epoch.row_count = epoch.toa_count = 0
                for row in range(start, epoch.stop_row):
                    reference = get_vector(reference_anchors[row]) if len(reference_anchors) else NO_REFERENCE
                    reading_m = readings_m[row] if len(readings_m) else math.nan
                    anchor, time_s = get_vector(anchors[row]), _get_time(times_s, row)
                    add_measurement(track, epoch, anchor, reference, likelihoods[row], time_s, reading_m)
                _update_active_links(track, epoch.row_count, options[0])
            compute_residuals(track, epoch)
            epoch.is_suspended = not epoch.is_suspended and prepare_snapshot(track, epoch)
            if epoch.is_suspended:
                return k
            _finish_epoch(track, epoch, has_started, solver_config, fixes[k])
    return -1
