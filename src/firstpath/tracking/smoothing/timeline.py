"""The discretization of a log in time: segments, knots, and each row's position between two knots."""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.round_batch import RoundBatch
from firstpath.tracking.smoothing.kernels.motion import assign_knots

MIN_KNOT_INTERVAL_S = 0.08  # linear interpolation is then within 2 mm at 2 m/s^2
CLOCK_RESET_S = 3.0  # a tag's time that decreases by more than this starts a new segment
MAX_CLOCK_TICK_S = 1.0


class Timeline(NamedTuple):
    """A segment is a trajectory: one tag's rounds between resets of its clock, or one untimed round.

    Attributes
    ----------
    order : ndarray, shape (rows,)
        The rows of the batch, sorted by segment and time. The next four follow this order.
    times_s, segments : ndarray, shape (rows,)
    knots, fractions : ndarray, shape (rows,)
        The knot at or before the row, and the fraction of the interval from there to the next.
    round_rows : ndarray, shape (rounds,)
        The index into `order` of each round's latest row.
    knot_times_s, intervals_s : ndarray, shape (knots,)
        The interval is the time to the next knot, and 0 at the end of a segment.
    """

    order: Ints
    times_s: Floats
    segments: Ints
    knots: Ints
    fractions: Floats
    round_rows: Ints
    knot_times_s: Floats
    intervals_s: Floats

    def get_knot_segments(self) -> Ints:
        """Return the segment of each knot."""
        is_last = self.intervals_s == 0.0
        return np.cumsum(is_last) - is_last

    def find_nearest(self, targets: Ints, rows: Ints) -> tuple[Ints, Floats]:
        """Return the index of the target nearest in time to each of `rows`, and the time to it in seconds.

        Both are indices into `order`, `targets` increasing. The time to another segment is infinite.
        """
        after = np.searchsorted(targets, rows)
        candidates = np.clip([after - 1, after], 0, len(targets) - 1)
        times_s = np.abs(self.times_s[targets[candidates]] - self.times_s[rows])
        times_s[self.segments[targets[candidates]] != self.segments[rows]] = np.inf
        return np.where(times_s[0] < times_s[1], *candidates), np.minimum(*times_s)

    def interpolate_values(self, knot_values: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Return `knot_values`, shape (knots, n), at the sorted `rows`."""
        knots, fractions = self.knots[rows], self.fractions[rows]
        before, after = knot_values.take(knots, axis=0), knot_values.take(knots + (fractions > 0.0), axis=0)
        values: Floats = before + fractions[:, None] * (after - before)
        return values

    def differentiate_values(self, knot_values: Floats, rows: Ints) -> Floats:
        """Return the rate of change of `knot_values`, shape (knots, n), at the sorted `rows`."""
        has_next = self.intervals_s > 0.0
        slopes = np.diff(knot_values, axis=0) / np.where(has_next, self.intervals_s, 1.0)[:-1, None]
        # A slope holds at the middle of its interval; blend it with that of the nearer neighbour.
        knots, offsets = self.knots[rows], self.fractions[rows] - 0.5
        neighbours = knots + np.where(offsets < 0.0, -1, 1)
        neighbours = np.where(has_next[neighbours], neighbours, knots)
        own_s = self.intervals_s[knots]
        weights = 2.0 * np.abs(offsets) * own_s / (own_s + self.intervals_s[neighbours])
        own = slopes.take(knots, axis=0)
        rates: Floats = own + weights[:, None] * (slopes.take(neighbours, axis=0) - own)
        return rates


def make_untimed_timeline(rounds: RoundBatch) -> Timeline:
    """Return a timeline in which each round is a segment of one knot."""
    round_indices, knot_zeros = rounds.compute_round_indices(), np.zeros(rounds.round_count)
    row_zeros, order = np.zeros(len(round_indices)), np.arange(len(round_indices))
    return Timeline(
        order,
        row_zeros,
        round_indices,
        round_indices,
        row_zeros,
        rounds.starts[1:] - 1,
        knot_zeros,
        knot_zeros,
    )


def make_timeline(rounds: RoundBatch) -> Timeline:
    """Return the timeline of `rounds`, which must have a finite `time_s` on every row."""
    times_s, first_rows = rounds.measurements.get_column("time_s"), rounds.starts[:-1]
    if not np.isfinite(times_s).all():
        raise InputError(
            "smoothing requires a finite time_s for every measurement; some are blank or infinite"
        )
    round_indices, tags = rounds.compute_round_indices(), rounds.measurements.ids.get("tag")
    tag_codes = np.zeros(len(first_rows), np.int64) if tags is None else tags.codes[first_rows]
    round_times_s = np.maximum.reduceat(times_s, first_rows)
    round_segments, delays_s = _split_segments(tag_codes, round_times_s)
    if "toa_m" in rounds.measurements.numbers:  # arrivals of one transmission are simultaneous
        times_s = np.where(
            np.isnan(rounds.measurements.numbers["toa_m"]), times_s, round_times_s[round_indices]
        )
    times_s, segments = times_s + delays_s[round_indices], round_segments[round_indices]

    order = np.arange(len(times_s))
    segment_steps = np.diff(segments)
    if ((segment_steps < 0) | ((segment_steps == 0) & (np.diff(times_s) < 0))).any():
        order = np.lexsort((times_s, segments))
        times_s, segments = times_s[order], segments[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))

    knots, knot_times_s = np.empty_like(order), np.empty(len(order) + segments[-1] + 1)
    knot_times_s = knot_times_s[: assign_knots(times_s, segments, MIN_KNOT_INTERVAL_S, knots, knot_times_s)]
    intervals_s = np.zeros(len(knot_times_s))
    intervals_s[knots] = np.diff(knot_times_s)[knots]
    fractions = (times_s - knot_times_s[knots]) / intervals_s[knots]
    round_rows = np.maximum.reduceat(ranks, first_rows)
    return Timeline(order, times_s, segments, knots, fractions, round_rows, knot_times_s, intervals_s)


def _split_segments(tag_codes: Ints, times_s: Floats) -> tuple[Ints, Floats]:
    """Return each round's segment, and a delay that spreads rounds with equal times over their clock tick."""
    by_tag = np.argsort(tag_codes, kind="stable")
    steps_s = np.diff(times_s[by_tag], prepend=-np.inf)
    is_first = (np.diff(tag_codes[by_tag], prepend=-1) != 0) | (steps_s < -CLOCK_RESET_S)
    segments, delays_s = np.empty_like(by_tag), np.zeros(len(by_tag))
    segments[by_tag] = np.cumsum(is_first) - 1

    is_new_time = is_first | (steps_s != 0.0)
    if not is_new_time.all():
        tick_s = steps_s[~is_first & (steps_s > 0.0)].min(initial=MAX_CLOCK_TICK_S)
        tick_starts, ticks = np.flatnonzero(is_new_time), np.cumsum(is_new_time) - 1
        counts = np.bincount(ticks)
        # The first and last ticks of a segment are incomplete, so they take the rate of their neighbour.
        starts_segment = is_first[tick_starts]
        ends_segment = np.roll(starts_segment, -1)
        neighbours = np.where(starts_segment & ~ends_segment, np.roll(counts, -1), counts)
        neighbours = np.where(ends_segment & ~starts_segment, np.roll(counts, 1), neighbours)
        full_counts = np.maximum(counts, neighbours)
        ranks = np.arange(len(by_tag)) - (tick_starts - starts_segment * (full_counts - counts))[ticks]
        delays_s[by_tag] = tick_s * ranks / full_counts[ticks]
    return segments, delays_s
