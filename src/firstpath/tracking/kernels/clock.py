"""A track's time: timeouts, late rounds and coarse clocks."""

import math

from firstpath.tracking.kernels.state import Record
from firstpath.utils.jit.decorators import jit_compact, jit_inline

MIN_COAST_TIMEOUT_S = 3.0
TIMEOUT_INTERVALS = 2.5
MAX_REVISIT_INTERVAL_S = 12.0  # devices report a tag at rest as rarely as every 10 s
REVISIT_RISE_GAIN, REVISIT_FALL_GAIN = 0.5, 0.05
MAX_LATENESS_S = 0.5  # a round further in the past means that the clock has restarted
INITIAL_ROUND_INTERVAL_S = 0.1


@jit_compact
def compute_coast_timeout(configured_s: float, revisit_interval_s: float) -> float:
    """The configured timeout or, if that is NaN, one that follows the tag's rate."""
    if math.isnan(configured_s):
        return max(MIN_COAST_TIMEOUT_S, TIMEOUT_INTERVALS * revisit_interval_s)
    return configured_s


@jit_inline
def record_revisit(track: Record, interval_s: float) -> None:
    """Follow the longer intervals between measurements of one link."""
    change_s = min(interval_s, MAX_REVISIT_INTERVAL_S) - track.revisit_interval_s
    track.revisit_interval_s += change_s * (REVISIT_RISE_GAIN if change_s > 0.0 else REVISIT_FALL_GAIN)


@jit_inline
def reset_clock(track: Record, time_s: float) -> None:
    track.time_s = track.measurement_time_s = time_s
    track.round_interval_s, track.tick_round_count, track.tick_elapsed_s = INITIAL_ROUND_INTERVAL_S, 1, 0.0


@jit_inline
def advance_clock(track: Record, time_s: float, is_repeat: bool) -> float:
    """Return the time to predict over, in seconds.

    `is_repeat`: the round measures a link again at the same timestamp, so the clock is coarser than the
    rounds. They are then spaced evenly, by their count in the previous tick.
    """
    gap_s = time_s - track.time_s
    if gap_s <= 0.0:
        track.tick_round_count += is_repeat
        track.tick_elapsed_s += is_repeat * track.round_interval_s
        return float(is_repeat * track.round_interval_s)
    track.round_interval_s = min(gap_s / track.tick_round_count, 4.0 * INITIAL_ROUND_INTERVAL_S)
    elapsed_s = max(gap_s - track.tick_elapsed_s, track.round_interval_s)
    track.time_s, track.tick_round_count, track.tick_elapsed_s = time_s, 1, 0.0
    return float(elapsed_s)
