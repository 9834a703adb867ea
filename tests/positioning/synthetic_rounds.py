"""Round batches from known positions and link errors."""

import numpy as np

from firstpath.core.measurements import Ids, Measurements
from firstpath.core.round_batch import RoundBatch

ANCHORS = np.array([[0, 0], [6, 0], [6, 4], [0, 4], [3, -1], [3, 5]], float)


def make_rounds(anchors, positions, errors_m, column="range_m", references=None):
    """`references` is each anchor's reference index, for the column `tdoa_m`."""
    count, size = len(positions), len(anchors)
    values_m, names = (
        np.linalg.norm(positions[:, None] - anchors, axis=2) + errors_m,
        tuple("ABCDEFGH"[:size]),
    )
    indices, reference_ids, reference_anchors = np.arange(size), {}, None
    if column == "tdoa_m":
        indices = np.flatnonzero(references != indices)
        values_m = (values_m - values_m[:, references])[:, indices]
        reference_ids = {"reference_anchor": Ids(np.tile(references[indices], count), names)}
        reference_anchors = np.tile(anchors[references[indices]], (count, 1))
    numbers = {"range_m": np.full(values_m.size, np.nan), column: values_m.ravel()}
    rows = Measurements(numbers, {"anchor": Ids(np.tile(indices, count), names)} | reference_ids)
    starts, heights = len(indices) * np.arange(count + 1), np.full(count, np.nan)
    return RoundBatch(rows, starts, np.tile(anchors[indices], (count, 1)), heights, reference_anchors)
