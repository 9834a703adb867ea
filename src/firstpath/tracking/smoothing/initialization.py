"""The initial trajectory: snapshot fixes at intervals, which the Locator's global search makes reliable."""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.fix_layout import AMBIGUOUS, POSITION, STATUS, TOO_FEW
from firstpath.core.round_batch import RoundBatch
from firstpath.positioning.arrival_times import encode_reference_anchors
from firstpath.positioning.posterior.kernels import solve_posterior
from firstpath.positioning.site import pad_to_3d
from firstpath.tracking.smoothing.factors import AnchorIndices
from firstpath.tracking.smoothing.kernels.snapshots import (
    MAX_SNAPSHOT_ROWS,
    choose_mirror_images,
    select_snapshot_rows,
)
from firstpath.tracking.smoothing.timeline import Timeline

SNAPSHOT_INTERVAL_S = 0.5
MAX_SNAPSHOT_AGE_S = 3.0
MAX_BRIDGED_S = 5.0  # ambiguous snapshots this close to an unambiguous one are interpolated over
_SPARE_LINKS = 2


class Snapshots(NamedTuple):
    """Fixes, shape (n, FIX_SIZE), at the increasing indices `rows` into a timeline's `order`."""

    rows: Ints
    fixes: Floats
    is_ambiguous: Bools

    def measure_time_to(self, timeline: Timeline, is_target: Bools) -> Floats:
        """Return the time in seconds from each snapshot to the nearest target in its segment, or infinity."""
        targets = self.rows[is_target]
        if not len(targets):
            return np.full(len(self.rows), np.inf)
        return timeline.find_nearest(targets, self.rows)[1]


def solve_snapshots(
    rounds: RoundBatch, range_likelihoods: Floats, timeline: Timeline, indices: AnchorIndices,
    usable_rows: Ints, solver_config: Floats,
) -> Snapshots:  # fmt: skip
    """Return a fix from the measurements nearest to each SNAPSHOT_INTERVAL_S of each segment."""
    rows, times_s, segments = (
        timeline.order[usable_rows],
        timeline.times_s[usable_rows],
        timeline.segments[usable_rows],
    )
    intervals = np.floor(times_s * (1.0 / SNAPSHOT_INTERVAL_S))
    centres = np.flatnonzero((np.diff(intervals, prepend=np.nan) != 0) | (np.diff(segments, prepend=-1) != 0))
    round_indices = rounds.compute_round_indices()[rows]
    links, clocks = indices.anchors[rows], np.full(len(rows), -1)
    if rounds.measurements.has_time_differences:
        links = links + len(indices.ids) * (indices.references[rows] + 1)
        clocks = np.where(np.isnan(rounds.measurements.get_column("toa_m")[rows]), -1, round_indices)
    heights = (
        rounds.heights[round_indices[centres]] if rounds.anchors.shape[1] == 3 else np.zeros(len(centres))
    )

    selected, starts = (
        np.empty(MAX_SNAPSHOT_ROWS * len(centres), np.int64),
        np.empty(len(centres) + 1, np.int64),
    )
    min_link_count = 2 + int(np.isnan(heights).any()) + _SPARE_LINKS
    select_snapshot_rows(
        centres, times_s, segments, links, clocks, min_link_count, MAX_SNAPSHOT_AGE_S, selected, starts
    )
    rows = rows[selected[: starts[-1]]]
    anchors, likelihoods = pad_to_3d(rounds.anchors.take(rows, axis=0)), range_likelihoods.take(rows, axis=0)
    references = encode_reference_anchors(rounds)
    references = None if references is None else references.take(rows, axis=0)
    fixes = solve_posterior(starts, anchors, heights, likelihoods, solver_config, references)
    has_redundancy = np.diff(starts) > 2 + np.isnan(heights)
    is_ambiguous = ~has_redundancy | (fixes[:, STATUS] == AMBIGUOUS) | (fixes[:, STATUS] == TOO_FEW)
    snapshots = Snapshots(usable_rows[centres], fixes, is_ambiguous)
    if is_ambiguous.any():
        _resolve_mirror_images(timeline, snapshots, starts, anchors, heights)
    return snapshots


def _resolve_mirror_images(
    timeline: Timeline, snapshots: Snapshots, starts: Ints, anchors: Floats, heights: Floats
) -> None:
    """Choose between mirror images by continuity, outwards from the nearest unambiguous snapshot."""
    solved = np.flatnonzero(snapshots.fixes[:, STATUS] != TOO_FEW)
    rows, is_ambiguous = snapshots.rows[solved], snapshots.is_ambiguous[solved]
    is_backward = np.zeros(len(solved), bool)
    if not is_ambiguous.all():
        nearest, times_s = timeline.find_nearest(rows[~is_ambiguous], rows)
        is_backward = (rows[~is_ambiguous][nearest] > rows) & np.isfinite(times_s)
    predecessors = np.zeros(len(heights), np.int64)
    predecessors[solved] = np.where(is_backward, np.roll(solved, -1), np.roll(solved, 1))
    segments = timeline.segments[snapshots.rows]
    is_free = (snapshots.fixes[solved, STATUS] == AMBIGUOUS) & (segments[predecessors] == segments)[solved]
    order = np.concatenate([solved[is_free & ~is_backward], solved[is_free & is_backward][::-1]])
    choose_mirror_images(starts, anchors, heights, predecessors, order, snapshots.fixes)


def interpolate_knots(timeline: Timeline, rows: Ints, positions: Floats) -> Floats:
    """Return knots, shape (knots, 3), through `positions` at the increasing `rows` of the timeline.

    Positions that are NaN are skipped. A segment without any gets NaN knots.
    """
    is_known = ~np.isnan(positions[:, 0])
    knots, positions = timeline.knots[rows[is_known]], positions[is_known]
    knot_segments = timeline.get_knot_segments()
    if not len(knots):
        return np.full((len(knot_segments), 3), np.nan)
    after = np.searchsorted(knots, np.arange(len(knot_segments)))
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(knots) - 1)
    before = np.where(knot_segments[knots[before]] == knot_segments, before, after)
    after = np.where(knot_segments[knots[after]] == knot_segments, after, before)
    start_s, stop_s = timeline.knot_times_s[knots[before]], timeline.knot_times_s[knots[after]]
    fractions = (timeline.knot_times_s - start_s) / np.where(
        before == after, np.inf, np.maximum(stop_s - start_s, 1e-9)
    )
    first, second = positions.take(before, axis=0), positions.take(after, axis=0)
    values: Floats = first + fractions[:, None] * (second - first)
    values[knot_segments[knots[before]] != knot_segments] = np.nan
    return values


def initialize_knots(timeline: Timeline, snapshots: Snapshots) -> Floats:
    """Return knots, shape (knots, 3), through the snapshots, without spikes and short ambiguities."""
    is_kept = ~snapshots.is_ambiguous | (
        snapshots.measure_time_to(timeline, ~snapshots.is_ambiguous) > MAX_BRIDGED_S
    )
    rows, positions = snapshots.rows[is_kept], snapshots.fixes[is_kept, POSITION : POSITION + 3]
    times_s, segments = timeline.times_s[rows], timeline.segments[rows]
    before, here, after = positions[:-2], positions[1:-1], positions[2:]
    medians = np.clip(here, np.minimum(before, after), np.maximum(before, after))
    is_dense = (segments[:-2] == segments[2:]) & (times_s[2:] - times_s[:-2] < 4.0 * SNAPSHOT_INTERVAL_S)
    np.copyto(here, medians, where=is_dense[:, None] & ~np.isnan(medians))
    return interpolate_knots(timeline, rows, positions)
