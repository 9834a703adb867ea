"""Measurements grouped into rounds: the input of every estimator, from tables and devices alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.concatenation import concatenate_measurements
from firstpath.core.measurements import Measurements


class RoundBatch(NamedTuple):
    """Round k is rows ``starts[k]:starts[k + 1]``: at least one row, one tag, and each link at most once.

    A link is an anchor or, for `tdoa_m`, a pair of anchors. A row whose value or anchor position is NaN
    is not used.

    Attributes
    ----------
    measurements : Measurements
        With `anchor` and `tag` ids, `time_s` and diagnostics where they are known.
    starts : ndarray, shape (rounds + 1,)
        Increasing from 0 to the number of rows.
    anchors : ndarray, shape (rows, 2) or (rows, 3)
        The position of each row's anchor, in metres; NaN if it is not known.
    heights : ndarray, shape (rounds,)
        The tag's z, in metres; NaN where it is to be estimated, and with 2D anchors.
    reference_anchors : ndarray, shaped as `anchors`, or None
        The position of the reference anchor of each `tdoa_m` row, and NaN on other rows.
        None if the batch has no `tdoa_m` column.
    """

    measurements: Measurements
    starts: Ints
    anchors: Floats
    heights: Floats
    reference_anchors: Floats | None = None

    @property
    def round_count(self) -> int:
        return len(self.heights)

    def compute_round_indices(self) -> Ints:
        """Return the index of each row's round, shape (rows,)."""
        return np.repeat(np.arange(self.round_count), np.diff(self.starts))


def select_rounds(rounds: RoundBatch, round_indices: Ints) -> RoundBatch:
    """Return a copy of the rounds at `round_indices`, in that order."""
    sizes = rounds.starts[round_indices + 1] - rounds.starts[round_indices]
    starts = np.concatenate(([0], np.cumsum(sizes)))
    rows = np.repeat(rounds.starts[round_indices] - starts[:-1], sizes) + np.arange(starts[-1])
    return _select_batch_rows(rounds, rows, starts, rounds.heights[round_indices])


def select_rows(rounds: RoundBatch, row_indices: Ints) -> RoundBatch:
    """Return a copy with only the rows at `row_indices`: increasing, and at least one of each round."""
    return _select_batch_rows(
        rounds, row_indices, np.searchsorted(row_indices, rounds.starts), rounds.heights
    )


def concatenate_rounds(batches: Sequence[RoundBatch]) -> RoundBatch:
    """Return the rounds of all `batches`, in order. Their anchors must have equal dimensions."""
    references = None
    if any(batch.reference_anchors is not None for batch in batches):
        references = np.concatenate([_get_reference_anchors(batch) for batch in batches])
    return RoundBatch(
        concatenate_measurements([batch.measurements for batch in batches]),
        np.cumsum(np.concatenate([[0], *(np.diff(batch.starts) for batch in batches)])),
        np.concatenate([batch.anchors for batch in batches]),
        np.concatenate([batch.heights for batch in batches]),
        references,
    )


def _select_batch_rows(rounds: RoundBatch, rows: Ints, starts: Ints, heights: Floats) -> RoundBatch:
    references = None if rounds.reference_anchors is None else rounds.reference_anchors[rows]
    return RoundBatch(rounds.measurements.take(rows), starts, rounds.anchors[rows], heights, references)


def _get_reference_anchors(rounds: RoundBatch) -> Floats:
    references = rounds.reference_anchors
    return np.full_like(rounds.anchors, np.nan) if references is None else references
